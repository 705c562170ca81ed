"""Validation against the schemas of an OpenAPI description."""

import json

import jsonschema_rs


def with_nulls(node):
    """Turn OpenAPI 3.0's `nullable: true`, which JSON Schema lacks, into a choice of null."""
    if isinstance(node, list):
        return [with_nulls(item) for item in node]
    if not isinstance(node, dict):
        return node
    converted = {key: with_nulls(value) for key, value in node.items()}
    return {"anyOf": [converted, {"type": "null"}]} if node.get("nullable") is True else converted


def references(node):
    """The target of every `$ref` in a schema."""
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from references(child)


class Description:
    """`correct(schemas)` mends the places where a description differs from its own service."""

    def __init__(self, path, correct):
        schemas = json.loads(path.read_bytes())["components"]["schemas"]
        correct(schemas)
        self.schemas = with_nulls(schemas)
        self.validators = {}

    def compile(self, name):
        used, waiting = {}, [name]
        while waiting:
            if (next_name := waiting.pop()) not in used:
                used[next_name] = self.schemas[next_name]
                waiting += [target.rpartition("/")[2] for target in references(used[next_name])]
        root = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": used}}
        return jsonschema_rs.Draft202012Validator(root)

    def faults(self, name, value):
        if name not in self.validators:
            self.validators[name] = self.compile(name)
        errors = self.validators[name].iter_errors(value)
        return [f"{name} at /{'/'.join(map(str, error.instance_path))}: {error.message}" for error in errors]
