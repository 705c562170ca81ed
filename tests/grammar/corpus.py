"""The corpus of real schemas, compiled once."""

import contextlib
import json
from functools import cache

from chatshim.grammar import SchemaError, compile_schema
from tests.corpus import shared_file


@cache
def rows():
    with shared_file("data/schemas.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@cache
def compiled(every=1):
    """Pairs of a row and its schema compiled with `extra_keys`, less those that are refused."""
    pairs = []
    for row in rows()[::every]:
        with contextlib.suppress(SchemaError):
            pairs.append((row, compile_schema(row["schema"], extra_keys=True)))
    return pairs


def instances(row):
    return [(json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in row["tests"]]
