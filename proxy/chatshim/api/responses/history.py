"""What is kept of a response, and how `previous_response_id` and item references bring it back.

A record holds only its own request's items, references unresolved, so a chain's size is linear.
Records outlive releases: to change their form is to change the store's `FORMAT_VERSION`.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from chatshim.api.body import checked
from chatshim.api.codec import to_json
from chatshim.api.responses.ids import response_of
from chatshim.api.responses.items import Item, kind_of
from chatshim.errors import ApiError, BadRequest

Load = Callable[[str], bytes | None]
"""The record of the response with this id, if the client has one."""

_WHY = (
    "It has expired or was deleted, or it was made with 'store': false, with another key or in another "
    "store. Send the earlier turns in full in 'input'; with 'store': false, SDKs do so by themselves."
)


class StoredHistory(Struct):
    """What a request refers to."""

    earlier: list[Item] = []
    """The conversation behind `previous_response_id`."""
    items: list[Item] | None = None
    """The request's own input, with items in place of references."""
    size: int = 0


class _Record(Struct):
    input: Raw
    response: Raw


class _Links(Struct):
    output: list[Raw]
    previous_response_id: str | None


class _Identified(Struct):
    id: str


def record(items: list[Item], response: bytes) -> bytes:
    return to_json({"input": items, "response": Raw(response)})


def stored_response(load: Load, response_id: str) -> bytes:
    if found := _open(load, response_id):
        return bytes(found.response)
    raise ApiError(404, f"No response has the id '{response_id:.80}'. {_WHY}", code="response_not_found")


def refers_back(body: dict[str, Any]) -> bool:
    items = body.get("input")
    return bool(body.get("previous_response_id")) or (type(items) is list and any(map(_is_reference, items)))


def recall(body: dict[str, Any], load: Load, limit: int) -> StoredHistory:
    """`limit` bounds the bytes brought back, since a short request can name a long item many times."""
    memory = _Memory(load, limit)
    earlier = memory.chain(checked(body.get("previous_response_id") or "", str, "previous_response_id"))
    items = memory.resolved(body["input"]) if type(body.get("input")) is list else None
    return StoredHistory(earlier, items, memory.size)


def _is_reference(item: Any) -> bool:
    return type(item) is dict and "role" not in item and kind_of(item) == "item_reference"


def _open(load: Load, response_id: str) -> _Record | None:
    data = load(response_id)
    return msgspec.json.decode(data, type=_Record) if data else None


class _Memory:
    def __init__(self, load: Load, limit: int) -> None:
        self._load = load
        self._limit = limit
        self._outputs: dict[str, dict[str, Raw]] = {}
        self.size = 0

    def chain(self, last: str) -> list[Item]:
        turns = []
        current: str | None = last
        while current:
            if not (found := _open(self._load, current)):
                which = "The previous response" if current == last else "An earlier response in the chain"
                message = f"{which}, '{current:.80}', was not found. {_WHY}"
                raise BadRequest(message, "previous_response_id", "previous_response_not_found")
            links = msgspec.json.decode(found.response, type=_Links)
            given = self.resolved(self._take(found.input), "previous_response_id")
            turns.append([*given, *map(self._take, links.output)])
            current = links.previous_response_id
        return [item for turn in reversed(turns) for item in turn]

    def resolved(self, items: list[Any], param: str | None = None) -> list[Any]:
        return [
            self._item(item, param or f"input[{index}]") if _is_reference(item) else item
            for index, item in enumerate(items)
        ]

    def _item(self, reference: Item, param: str) -> Any:
        wanted = checked(reference, _Identified, param).id
        owner = response_of(wanted)
        if owner not in self._outputs:
            found = _open(self._load, owner)
            output = msgspec.json.decode(found.response, type=_Links).output if found else []
            # A copy, because a Raw keeps the whole of its record alive.
            self._outputs[owner] = {
                msgspec.json.decode(raw, type=_Identified).id: raw.copy() for raw in output
            }
        if wanted not in self._outputs[owner]:
            message = f"The item '{wanted:.80}' was not found. {_WHY}"
            raise ApiError(404, message, code="item_not_found", param=param)
        return self._take(self._outputs[owner][wanted])

    def _take(self, raw: Raw) -> Any:
        self.size += len(memoryview(raw))
        if self.size > self._limit:
            message = f"The stored turns come to more than {self._limit} bytes (limits.body_bytes)."
            raise ApiError(413, message, code="request_too_large")
        return msgspec.json.decode(raw)
