"""Puts the text beside a tool call into the prompt, where the template would drop or misplace it.

A turn of its own would make that text a final answer, after which some templates erase all earlier
reasoning. So the template renders the call alone, with a placeholder after its name, and the text is then
inserted before that call, where the model wrote it.
"""

import re
from collections.abc import Sequence
from os.path import commonprefix
from secrets import token_hex

from chatshim.templates.capabilities import TextSlot

_PREFIX = f"zq{token_hex(8)}"
_PLACEHOLDER = re.compile(rf"{_PREFIX}(\d+)qz")

_HARMONY_START = "<|start|>assistant"
_HARMONY_ANSWER = f"{_HARMONY_START}<|channel|>final<|message|>"
_HARMONY_PREAMBLE = TextSlot(_HARMONY_START, f"{_HARMONY_START}<|channel|>commentary<|message|>", "<|end|>")


def find_slot(before_answer: str, before_name: str) -> TextSlot | None:
    """Compares a prompt up to an answer's text with one up to a call's name, to find where text can go."""
    if before_answer.endswith(_HARMONY_ANSWER):
        return _HARMONY_PREAMBLE
    shared = len(commonprefix([before_answer, before_name]))  # noqa: RUF071 (these are texts, not paths)
    opener = before_name[shared:].lstrip()
    # A call in bare JSON is known by starting its turn, so no text may stand before it.
    if before_answer[shared:].strip() or not opener or opener.startswith("{"):
        return None
    return TextSlot(opener)


def placeholder(number: int) -> str:
    """Returns what is added to a call's name to say that the text with this number goes before it."""
    return f"{_PREFIX}{number}qz"


def insert_texts(prompt: str, texts: Sequence[str], slot: TextSlot) -> str:
    """Returns the prompt without its placeholders, and with each text before its call."""
    pieces = _PLACEHOLDER.split(prompt)
    waiting = dict(enumerate(texts))
    for at in range(1, len(pieces), 2):
        # A template may repeat the name, and so the placeholder, in the call's result.
        if text := waiting.pop(int(pieces[at]), None):
            head, opener, rest = pieces[at - 1].rpartition(slot.call_opener)
            pieces[at - 1] = head + slot.prefix + text + slot.suffix + opener + rest
    return "".join(pieces[::2])
