"""CPU time for which TGI stops serving while interegular compiles one of our regexes.

Run `python -m bench.regexes`. It exits with 1 if one of them takes more than two seconds.
"""

import sys
import time

import interegular

from bench.report import table
from chatshim.grammar import Grammar, compile_schema
from chatshim.parsers.families import TOOL_FAMILIES
from chatshim.parsers.grammars import reply
from chatshim.parsers.syntax import OutputSyntax
from chatshim.request import Tool

MAX_SECONDS = 2
TEXT, COUNT, FLAG = {"type": "string"}, {"type": "integer", "minimum": 1}, {"type": "boolean"}


def record(required, **properties):
    return {"type": "object", "properties": properties, "required": required}


TOOLS = {
    "get_weather": record(["city"], city=TEXT, unit={"enum": ["celsius", "fahrenheit"]}, days=COUNT),
    "read_file": record(["path"], path=TEXT, offset=COUNT, limit=COUNT),
    "send_email": record(["to", "body"], to={"type": "array", "items": TEXT}, body=TEXT, urgent=FLAG),
}
ITEM = record(["name", "price"], name=TEXT, price={"type": "number"}, count=COUNT)
SCHEMAS = {
    "json_object": {"type": "object"},
    "any JSON value": {},
    "a list of records": record(["id", "items"], id=TEXT, items={"type": "array", "items": ITEM}),
    "strings of limited length": record(["a", "b"], a=TEXT | {"maxLength": 80}, b=TEXT | {"maxLength": 2000}),
    "up to 50 records": {"type": "array", "items": ITEM, "maxItems": 50},
    "two free-form members": record(["a", "b"], a={"type": "object"}, b={}),
    "a tree": record(["name"], name=TEXT, children={"type": "array", "items": {"$ref": "#"}}),
}


def required_calls(family):
    tools = [Tool({"name": name, "parameters": schema}) for name, schema in TOOLS.items()]
    options = {"required": True, "parallel": True, "answer": None, "extra_keys": False}
    return Grammar(reply.answer_grammar(OutputSyntax(TOOL_FAMILIES[family]), tools, **options)[0])


def cases():
    for name, schema in SCHEMAS.items():
        yield name, compile_schema(schema).grammar
    for family in ("hermes", "llama", "mistral", "qwen-coder"):
        yield f"three tools, required and parallel, {family}", required_calls(family)


def seconds(regex):
    """The steps that outlines takes before it turns to the vocabulary."""
    start = time.process_time()
    interegular.parse_pattern(regex).to_fsm().reduce()
    return time.process_time() - start


def main():
    rows = [(name, len(form.regex), form.regex_is_looser, seconds(form.regex)) for name, form in cases()]
    table(["Constraint", "Characters", "Loosened", "CPU s"], [(*row[:3], f"{row[3]:.2f}") for row in rows])
    return any(row[3] > MAX_SECONDS for row in rows)


if __name__ == "__main__":
    sys.exit(main())
