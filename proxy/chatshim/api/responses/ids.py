"""An item's id holds its response's, so one entry in the store answers for both."""

import secrets

_DIGITS = 32


def new_response_id() -> str:
    # Where no key is needed, only its id keeps a stored response private.
    return f"resp_{secrets.token_hex(_DIGITS // 2)}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}_{response_id[-_DIGITS:]}{index}"


def response_of(item_id: str) -> str:
    return f"resp_{item_id.partition('_')[2][:_DIGITS]}"
