"""Leaves a chat's final turn open, for the model to continue."""

import re
from collections.abc import Callable
from secrets import token_hex
from typing import Any

_PLACEHOLDER = f"zq{token_hex(8)}qz"
_OPENING_TAG = re.compile(r"<([\w:]{1,30})>")
_LONGEST_BLOCK = 80


def render_open(
    render: Callable[[list[dict[str, Any]], bool], str], messages: list[dict[str, Any]], was_empty: bool
) -> str:
    """Returns the prompt up to the last character of the final message.

    `render` takes messages and `add_generation_prompt`. With `was_empty`, the final content is only a filler.
    """
    *earlier, final = messages
    has_parts = isinstance(final["content"], list)
    prefill: str = "" if was_empty else final["content"][-1]["text"] if has_parts else final["content"]
    reasoning_parts = final["content"][:-1] if has_parts else []
    is_only_text = (
        final["role"] == "assistant" and not reasoning_parts and final.keys() <= {"role", "content", "name"}
    )
    if is_only_text and earlier and not prefill and "name" not in final:
        return render(earlier, True)

    # The template sees only a placeholder, so it can neither trim the prefill nor cut reasoning out of it.
    text = prefill.lstrip() or prefill
    replacement = prefill.removesuffix(text) + _PLACEHOLDER
    content = [*reasoning_parts, {"type": "text", "text": replacement}] if has_parts else replacement
    head, found, _ = render([*earlier, {**final, "content": content}], False).rpartition(_PLACEHOLDER)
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
