"""Leaves a chat's final turn open, for the model to continue."""

import re
from collections.abc import Callable
from secrets import token_hex
from typing import Any

_CUT = f"zq{token_hex(8)}qz"
_OPENING_TAG = re.compile(r"<([\w:]{1,30})>")
_LONGEST_BLOCK = 80


def render_open(
    render: Callable[[list[dict[str, Any]], bool], str], messages: list[dict[str, Any]], was_empty: bool
) -> str:
    """The prompt up to the last character of the final message. `render` takes `add_generation_prompt`."""
    *earlier, final = messages
    listed = isinstance(final["content"], list)
    prefill: str = "" if was_empty else final["content"][-1]["text"] if listed else final["content"]
    reasoning_parts = final["content"][:-1] if listed else []
    is_only_text = (
        final["role"] == "assistant" and not reasoning_parts and final.keys() <= {"role", "content", "name"}
    )
    if is_only_text and earlier and not prefill and "name" not in final:
        return render(earlier, True)

    # The template sees only a stand-in, so it can neither trim the prefill nor cut reasoning out of it.
    text = prefill.lstrip() or prefill
    stand_in = prefill.removesuffix(text) + _CUT
    content = [*reasoning_parts, {"type": "text", "text": stand_in}] if listed else stand_in
    head, found, _ = render([*earlier, {**final, "content": content}], False).rpartition(_CUT)
    if not found:
        head = render(earlier, True)
    return (_without_empty_block(head, text) if is_only_text else head) + text


def _without_empty_block(head: str, text: str) -> str:
    """Drops the empty reasoning block that a template starts a turn with, if the text opens its own."""
    if opening := _OPENING_TAG.match(text):
        name = opening[1]
        block = re.compile(rf"(<{name}>\s*)?(</{name}>\s*)?\Z").search(head, len(head) - _LONGEST_BLOCK)
        return head[: block.start()] if block else head
    return head
