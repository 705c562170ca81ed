"""The ids of tool calls.

A client gets a random id, since models repeat theirs. Where the model wrote one, it rides along at the
end, so that the next prompt can show the call exactly as it was generated.
"""

import re
import secrets

_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,32}")
_NUMBERED = re.compile(r".+:([0-9]{1,9})")
_CARRIED = re.compile(rf"call_[0-9a-f]{{24}}(?:_({_PLAIN.pattern})|-([0-9]+))")


def new_call_id(own: str = "") -> str:
    """Of an id such as `functions.search:3` only the number is kept, since some APIs allow no punctuation."""
    numbered = _NUMBERED.fullmatch(own)
    carried = f"-{numbered[1]}" if numbered else f"_{own}" if _PLAIN.fullmatch(own) else ""
    return f"call_{secrets.token_hex(12)}{carried}"


def own_call_id(call_id: str, name: str) -> str:
    """The id that the model wrote for a call of this tool, if `new_call_id` kept one; else ""."""
    carried = _CARRIED.fullmatch(call_id)
    return (carried[1] or f"functions.{name}:{carried[2]}") if carried else ""
