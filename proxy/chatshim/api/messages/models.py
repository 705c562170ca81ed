"""Writes the list of models in Anthropic's form.

An entry keeps OpenAI's fields too, since some clients send Anthropic's version header and read those.
"""

from chatshim.api.body import Json


def model_info(entry: Json) -> Json:
    """Returns an entry of OpenAI's list with Anthropic's fields added."""
    return entry | {
        "type": "model",
        "display_name": entry["id"],
        "created_at": "1970-01-01T00:00:00Z",  # This stands for an unknown date of release.
        "lifecycle": "active",
        "max_input_tokens": entry.get("max_model_len") or (entry.get("meta") or {}).get("n_ctx"),
    }


def model_page(entries: list[Json]) -> Json:
    """Returns all the entries as a single page."""
    ids = [entry["id"] for entry in entries] or [None]
    return {"data": [*map(model_info, entries)], "has_more": False, "first_id": ids[0], "last_id": ids[-1]}
