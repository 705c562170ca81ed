"""Reads the fixed words round names and values, forgiving what models get wrong about them."""

import re
from collections.abc import Sequence

from chatshim.formats.scanner import Scanner, Wait
from chatshim.formats.syntax import MARKER, SLOT

_SLOT_TEXT = re.compile(r"[\w.:-]*")


def follow(scan: Scanner, frame: Sequence[str], *, doubled: bool = False) -> Wait[dict[str, str]]:
    """Passes the words in order and returns the slots. Any may be missing, or `doubled` if a marker."""
    slots = {}
    present = True
    for word in frame:
        if not SLOT.fullmatch(word):
            present = bool((yield from scan.take_spaced(word)))
            while present and doubled and MARKER.fullmatch(word):
                if not (yield from scan.take_spaced(word)):
                    break
        elif present:
            slots[word[1:]] = yield from scan.run(_SLOT_TEXT)
    return slots
