"""Rewrites what OpenAPI and client libraries put into a schema as standard JSON Schema, in place."""

from typing import Any

_MAY_BE_NULL = ("const", "default")
_MAY_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "const")


def drop_null_keywords(schema: dict[str, Any]) -> None:
    """Removes the keywords that a serialiser wrote as null because they were not set."""
    for keyword in [key for key, value in schema.items() if value is None and key not in _MAY_BE_NULL]:
        del schema[keyword]
    if isinstance(properties := schema.get("properties"), dict):
        properties.update({name: {} for name, held in properties.items() if held is None})


def expand_nullable(schema: dict[str, Any]) -> None:
    """Makes a schema with `nullable: true` allow null, whichever of its keywords would refuse it."""
    if schema.get("nullable") is not True:
        return
    del schema["nullable"]
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(allowed := schema.get(keyword), list) and null not in allowed:
            allowed.append(null)
    refusing = {keyword: schema.pop(keyword) for keyword in _MAY_REFUSE_NULL if keyword in schema}
    if refusing.keys() == {"anyOf"} and isinstance(refusing["anyOf"], list):
        # Its options stay where they are, since references may point at them.
        schema["anyOf"] = [*refusing["anyOf"], {"type": "null"}]
    elif refusing:
        schema["anyOf"] = [refusing, {"type": "null"}]
