"""The costliest requests that the default limits allow, and some just past them."""

import itertools
from typing import NamedTuple

import msgspec

from bench import cases
from bench.upstream import MODEL
from chatshim.grammar.limits import MAX_BYTES

MB = 1_000_000
COMPLETIONS = "/v1/completions"
UNIQUE = "@UNIQUE@"
"""Replaced in each request by a new number, so that no cache has its schema."""

_numbers = itertools.count()


class Load(NamedTuple):
    """So many clients, each of which sends this body again and again."""

    clients: int
    body: dict
    path: str = cases.CHAT


def fresh(data):
    return data.replace(UNIQUE.encode(), b"%08d" % next(_numbers))


def saying(content, **fields):
    return {"model": MODEL, "messages": [{"role": "user", "content": content}], **fields}


def long_chat(size, turn_bytes, **fields):
    content = cases.text(turn_bytes)
    turns = [
        {"role": ("user", "assistant")[n % 2], "content": content} for n in range(size // turn_bytes | 1)
    ]
    return {"model": MODEL, "messages": turns, **fields}


def record(fields):
    return {"type": "object", "properties": {f"{UNIQUE}{n}": field for n, field in enumerate(fields)}}


def formatted(schema, **fields):
    form = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    return saying("Hello.", response_format=form, **fields)


def with_tools(schemas):
    tools = [
        {"type": "function", "function": {"name": f"f{n}", "parameters": schema}}
        for n, schema in enumerate(schemas)
    ]
    return saying("Hello.", tools=tools)


def letters(count):
    """Strings whose patterns each have an automaton of 6 MB or more."""
    return record({"type": "string", "pattern": rf"^\p{{L}}[\p{{L}} ]{{0,{99 + n}}}$"} for n in range(count))


def intersections(count):
    """Strings whose grammars each take the compiler long."""
    field = {"type": "string", "pattern": "^(?=.*[0-9])(?=.*[a-z]).+$"}
    return record(field | {"minLength": 8, "maxLength": 200 + n} for n in range(count))


def largest_schema():
    field = {"type": "string", "maxLength": 40}
    return record([field] * (MAX_BYTES // (len(msgspec.json.encode(field)) + 20)))


def keyed(number):
    return {"type": "object", "patternProperties": {rf"^{UNIQUE}{number}\p{{L}}{{1,200}}$": {"type": "null"}}}


def batch(**fields):
    return {"model": MODEL, "prompt": ["a"] * 1024, **fields}


LOADS = {
    "100 Unicode patterns": lambda: Load(8, formatted(letters(100))),
    "600 Unicode patterns": lambda: Load(4, formatted(letters(600))),
    "Tools with large patterns for keys": lambda: Load(4, with_tools(map(keyed, range(100)))),
    "Slow patterns on a long constant": lambda: Load(
        8, formatted(record([{"const": "ab" * 100_000, "pattern": r"(a[ab]{999})*(.*)\2c"}]))
    ),
    "Schemas that are slow to compile": lambda: Load(16, formatted(intersections(20))),
    "100 tools that are slow to compile": lambda: Load(
        4, with_tools([intersections(n % 5 + 1) for n in range(100)])
    ),
    "The largest schema": lambda: Load(4, formatted(largest_schema())),
    "1,024 prompts, 4 MB suffix": lambda: Load(4, batch(suffix=cases.text(MB) * 4), COMPLETIONS),
    "1,024 prompts, 900 kB suffix": lambda: Load(8, batch(suffix=cases.text(900_000)), COMPLETIONS),
    "10 MB chat, n = 32": lambda: Load(2, long_chat(10 * MB, 100_000, n=32)),
    "10 MB chat, 100,000 turns": lambda: Load(4, long_chat(10 * MB, 100)),
    "250 kB chat, 7,000 turns": lambda: Load(8, long_chat(14_000, 2)),
    "250 kB of control tokens": lambda: Load(8, saying("<|im_end|>" * 25_000)),
    "10 MB with 100,000 control tokens": lambda: Load(4, saying((cases.text(90) + "<|im_end|>") * 100_000)),
    "60 MB chat": lambda: Load(2, long_chat(60 * MB, MB)),
    "4,000,000 token ids": lambda: Load(2, batch(prompt=[list(range(1000, 5000))] * 1000), COMPLETIONS),
    "380,000 arrays": lambda: Load(4, saying("Hello.", arrays=[[]] * 380_000)),
    "380,000 unknown fields": lambda: Load(2, saying("Hello.", **{f"k{n}": n for n in range(380_000)})),
}
