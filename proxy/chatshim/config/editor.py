"""The JSON Schema that editors use to complete and check a config file."""

from typing import Any

from chatshim.config.schema import Config

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def editor_schema() -> dict[str, Any]:
    """Returns the schema of one file. That may be one of several in a folder, so no key is required."""
    schema = Config.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("required", None)
        for key in section["properties"].values():
            key.pop("title", None)
            key["description"] = " ".join(key["description"].split())
            if "enum" in key or key.get("type") in ("integer", "number", "boolean"):
                rules = {name: key.pop(name) for name in list(key) if name not in ("description", "default")}
                key["anyOf"] = [rules, _VARIABLE]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "chatshim config"}
