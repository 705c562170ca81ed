"""Makes the ids of tool calls, and recovers the model's own ids from them.

A client gets a random id, since models repeat theirs. Where the model wrote one, it is appended to the
random part, so that the next prompt can show the call exactly as it was generated.
"""

import re
import secrets

_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,32}")
_NUMBERED = re.compile(r".+:([0-9]{1,9})")
_RANDOM = re.compile(r"call_[0-9a-f]{24}")
_WITH_OWN_ID = re.compile(rf"{_RANDOM.pattern}(?:_({_PLAIN.pattern})|-([0-9]+))")


def new_call_id(own: str = "") -> str:
    """Returns a new id. Of `functions.search:3` it keeps only the number, as some APIs bar punctuation."""
    numbered = _NUMBERED.fullmatch(own)
    suffix = f"-{numbered[1]}" if numbered else f"_{own}" if _PLAIN.fullmatch(own) else ""
    return f"call_{secrets.token_hex(12)}{suffix}"


def is_random_call_id(call_id: str) -> bool:
    """Returns whether an id has the form that `new_call_id` gives, which nobody can guess."""
    return bool(_RANDOM.match(call_id))


def own_call_id(call_id: str, name: str) -> str:
    """Returns the id that the model wrote for a call of this tool, or "" if `new_call_id` kept none."""
    suffix = _WITH_OWN_ID.fullmatch(call_id)
    return (suffix[1] or f"functions.{name}:{suffix[2]}") if suffix else ""
