"""Writes and reads the opaque text in which stateless clients carry reasoning to the next turn.

That is Responses' `encrypted_content`, and the signature of an omitted thinking block in Messages. A client
can ask for the same reasoning in the clear, so this is an encoding and not a cipher.
"""

from base64 import b64decode, b64encode

_PREFIX = "chatshim:"


def pack(text: str) -> str:
    return _PREFIX + b64encode(text.encode()).decode()


def unpack(packed: str) -> str:
    """Returns the reasoning, or an empty string if another service wrote the content."""
    try:
        return b64decode(packed.removeprefix(_PREFIX)).decode() if packed.startswith(_PREFIX) else ""
    except ValueError:
        return ""
