"""Makes a response's stored record, and resolves `previous_response_id` and item references from records.

A record holds only its own request's items, references unresolved, so a chain's size is linear.
Records outlive releases: a change to their format needs a change to the store's `FORMAT_VERSION`.
"""

import secrets
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from chatshim.api.body import Json, checked
from chatshim.api.codec import to_json
from chatshim.api.responses.items import item_type
from chatshim.errors import ApiError, BadRequest

Load = Callable[[str], bytes | None]
"""Returns the record of the response with this id, if the client has one."""

_ID_DIGITS = 32
_NOT_FOUND_HINT = (
    "It has expired or was deleted, or it was made with 'store': false, with another key or in another "
    "store. Send the earlier turns in full in 'input'; with 'store': false, SDKs do so by themselves."
)


class StoredHistory(Struct):
    """The stored items that a request refers to."""

    earlier: list[Json] = []
    """The conversation behind `previous_response_id`."""
    items: list[Json] | None = None
    """The request's own input, with items in place of references."""
    size: int = 0


class _Record(Struct):
    input: Raw
    response: Raw


class _StoredResponse(Struct):
    output: list[Raw]
    previous_response_id: str | None


class _Identified(Struct):
    id: str


def new_response_id() -> str:
    # Where no key is needed, only its id keeps a stored response private.
    return f"resp_{secrets.token_hex(_ID_DIGITS // 2)}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    """Returns an id that contains the response's, so that the response's record also serves for the item."""
    return f"{prefix}_{response_id[-_ID_DIGITS:]}{index}"


def record(items: list[Json], response: bytes) -> bytes:
    return to_json({"input": items, "response": Raw(response)})


def stored_response(load: Load, response_id: str) -> bytes:
    return bytes(_find_record(load, response_id).response)


def stored_input(load: Load, response_id: str, limit: int) -> list[Json]:
    """Returns all the items that a response answered, those of the responses before it first."""
    found = _find_record(load, response_id)
    previous = msgspec.json.decode(found.response, type=_StoredResponse).previous_response_id
    past = recall({"previous_response_id": previous, "input": msgspec.json.decode(found.input)}, load, limit)
    return past.earlier + (past.items or [])


def _find_record(load: Load, response_id: str) -> _Record:
    if found := _load_record(load, response_id):
        return found
    raise ApiError(
        404, f"No response has the id '{response_id:.80}'. {_NOT_FOUND_HINT}", code="response_not_found"
    )


def refers_back(body: Json) -> bool:
    items = body.get("input")
    return bool(body.get("previous_response_id")) or (type(items) is list and any(map(_is_reference, items)))


def recall(body: Json, load: Load, limit: int) -> StoredHistory:
    """Loads what the body refers to, up to `limit` bytes, since it can name a long item many times."""
    loader = _HistoryLoader(load, limit)
    earlier = loader.chain(checked(body.get("previous_response_id") or "", str, "previous_response_id"))
    items = loader.resolved(body["input"]) if type(body.get("input")) is list else None
    return StoredHistory(earlier, items, loader.size)


def _is_reference(item: Any) -> bool:
    return type(item) is dict and "role" not in item and item_type(item) == "item_reference"


def _load_record(load: Load, response_id: str) -> _Record | None:
    data = load(response_id)
    return msgspec.json.decode(data, type=_Record) if data else None


class _HistoryLoader:
    def __init__(self, load: Load, limit: int) -> None:
        self._load = load
        self._limit = limit
        self._outputs: dict[str, dict[str, Raw]] = {}
        self.size = 0

    def chain(self, last: str) -> list[Json]:
        """Returns the input and output items of a response and of all that came before it, in order."""
        turns = []
        current: str | None = last
        while current:
            if not (found := _load_record(self._load, current)):
                which = "The previous response" if current == last else "An earlier response in the chain"
                message = f"{which}, '{current:.80}', was not found. {_NOT_FOUND_HINT}"
                raise BadRequest(message, "previous_response_id", "previous_response_not_found")
            response = msgspec.json.decode(found.response, type=_StoredResponse)
            given = self.resolved(self._decode(found.input), "previous_response_id")
            turns.append([*given, *map(self._decode, response.output)])
            current = response.previous_response_id
        return [item for turn in reversed(turns) for item in turn]

    def resolved(self, items: list[Any], param: str | None = None) -> list[Any]:
        return [
            self._item(item, param or f"input[{index}]") if _is_reference(item) else item
            for index, item in enumerate(items)
        ]

    def _item(self, reference: Json, param: str) -> Any:
        wanted = checked(reference, _Identified, param).id
        owner = f"resp_{wanted.partition('_')[2][:_ID_DIGITS]}"
        if owner not in self._outputs:
            found = _load_record(self._load, owner)
            output = msgspec.json.decode(found.response, type=_StoredResponse).output if found else []
            # A copy, because a Raw keeps the whole of its record alive.
            self._outputs[owner] = {
                msgspec.json.decode(raw, type=_Identified).id: raw.copy() for raw in output
            }
        if wanted not in self._outputs[owner]:
            message = f"The item '{wanted:.80}' was not found. {_NOT_FOUND_HINT}"
            raise ApiError(404, message, code="item_not_found", param=param)
        return self._decode(self._outputs[owner][wanted])

    def _decode(self, raw: Raw) -> Any:
        self.size += len(memoryview(raw))
        if self.size > self._limit:
            message = f"The stored turns come to more than {self._limit} bytes (limits.body_bytes)."
            raise ApiError(413, message, code="request_too_large")
        return msgspec.json.decode(raw)
