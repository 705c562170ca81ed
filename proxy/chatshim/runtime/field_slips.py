"""Tells a mistyped request field in a config from one that chatshim does not know, and only forwards."""

import re

import chatshim.server.routes  # noqa: F401 - It imports every API, and so every subclass of SharedFields.
from chatshim.api.constraints import CONSTRAINT_FIELDS
from chatshim.api.fields import SharedFields
from chatshim.backends.registry import BACKENDS
from chatshim.policy.unsupported_fields import HINTS, REQUIREMENTS

_KNOWN = sorted(
    {"thinking", "n_probs", "min_keep", "reasoning_format", "max_new_tokens", "stop_sequences"}.union(
        CONSTRAINT_FIELDS,
        HINTS,
        REQUIREMENTS,
        *(kind.__struct_fields__ for kind in SharedFields.__subclasses__()),
        *(kind.capabilities.fields | kind.capabilities.chat_fields for kind in BACKENDS.values()),
    )
)
_LOOKALIKES = frozenset({"top_a", "top_n", "typ_p", "speed", "loras"})
"""Real fields of other servers, which happen to be one slip from a known one."""


def intended_field(name: str) -> str | None:
    """Returns the known field that a name is one slip away from, if it is not itself a real one."""
    if name in _KNOWN or name in _LOOKALIKES:
        return None
    return next((known for known in _KNOWN if _is_slip(name, known)), None)


def _is_slip(name: str, known: str) -> bool:
    """Whether they differ only in case and separators, or by one letter added, lost, changed or swapped."""
    if re.sub(r"[-_ ]", "", name.lower()) == known.replace("_", ""):
        return True
    while name and name[0] == known[:1]:
        name, known = name[1:], known[1:]
    swapped = name[1:2] + name[:1] + name[2:]
    return known in (name[1:], swapped) or known[1:] in (name, name[1:])
