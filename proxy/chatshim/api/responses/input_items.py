"""Lists the input of a stored response, a page at a time."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from chatshim.api.body import Json, checked
from chatshim.api.codec import to_json
from chatshim.api.responses.history import Load, item_id, stored_input
from chatshim.api.responses.items import item_type
from chatshim.errors import BadRequest


class _PageQuery(Struct):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


def input_items_page(load: Load, response_id: str, query: Mapping[str, str], max_bytes: int) -> bytes:
    """Returns the body of the page that a URL's query asks for."""
    asked = checked(dict(query), _PageQuery, strict=False)
    items: dict[str, Json] = {}
    for index, item in enumerate(stored_input(load, response_id, max_bytes)):
        # Pages are found by id, so each item needs one of its own.
        has_id = isinstance(item.get("id"), str) and item["id"] not in items
        items[item["id"] if has_id else item_id("item", response_id, index)] = item

    ids = [*items] if asked.order == "asc" else [*reversed(items)]
    if asked.after:
        if asked.after not in items:
            raise BadRequest("'after' is not the id of one of the response's input items.", "after")
        ids = ids[ids.index(asked.after) + 1 :]
    page = ids[: asked.limit]
    return to_json(
        {
            "object": "list",
            "data": [_listed(items[each]) | {"id": each} for each in page],
            "first_id": page[0] if page else None,
            "last_id": page[-1] if page else None,
            "has_more": len(ids) > len(page),
        }
    )


def _listed(item: Json) -> Json:
    """Returns an item with what a client may leave out of it."""
    listed = item | {"type": item_type(item), "status": item.get("status") or "completed"}
    if listed["type"] == "message":
        parts = item["content"] if isinstance(item["content"], list) else [item["content"] or ""]
        listed["content"] = [_listed_part(part, item["role"]) for part in parts]
    return listed


def _listed_part(part: Any, role: str) -> Any:
    if isinstance(part, dict) and part["type"] not in ("text", "input_text", "output_text"):
        return {"detail": "auto"} | part if part["type"] == "input_image" else part
    text = part if isinstance(part, str) else part["text"]
    if role == "assistant":
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"type": "input_text", "text": text}
