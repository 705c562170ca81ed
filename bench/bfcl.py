"""Tasks from the Berkeley Function Calling Leaderboard (BFCL), and a scorer that follows its AST rules.

The tasks and their answers are the work of the Gorilla project at UC Berkeley
(https://github.com/ShishirPatil/gorilla, Apache 2.0). They are read from its `bfcl-eval` wheel,
which is fetched on first use.
"""

import json
import random
import re
import subprocess
import sys
import zlib
from dataclasses import dataclass

from tests.servers.cache import cached

VERSION = "2026.3.23"
CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
OMITTED = ""
"""Among an argument's accepted values, this says that the argument may be left out."""

JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
IGNORED_IN_STRINGS = re.compile(r"[ ,./\-_*^]")


@dataclass(frozen=True)
class Task:
    id: str
    category: str
    messages: list[dict]
    functions: dict[str, dict]
    """The functions on offer by name, as OpenAI's API takes them."""
    expected: list[tuple[str, dict]]
    """For each expected call, its function's name and the accepted values of each argument."""

    @property
    def tools(self):
        return [{"type": "function", "function": function} for function in self.functions.values()]

    def is_solved_by(self, calls):
        """Whether the (name, arguments) pairs are exactly the expected calls, in any order."""
        unmatched = list(calls)
        for expected in self.expected:
            match = next((call for call in unmatched if self._matches(call, expected)), None)
            if match is None:
                return False
            unmatched.remove(match)
        return not unmatched

    def _matches(self, call, expected):
        (name, arguments), (expected_name, accepted) = call, expected
        schema = self.functions[expected_name]["parameters"]
        return (
            name == expected_name
            and value_matches(arguments, accepted, schema)
            and set(schema["required"]) <= arguments.keys() <= schema["properties"].keys()
        )


def value_matches(value, accepted, schema):
    """Whether a value equals an accepted one, in which an object lists the accepted values of each key."""
    if isinstance(accepted, dict):
        properties = schema.get("properties", {})
        return (
            isinstance(value, dict)
            and all(key in value or OMITTED in options for key, options in accepted.items())
            and all(
                any(value_matches(member, one, properties.get(key, {})) for one in accepted.get(key, ()))
                for key, member in value.items()
            )
        )
    if isinstance(accepted, list):
        return (
            isinstance(value, list)
            and len(value) == len(accepted)
            and all(
                value_matches(*pair, schema.get("items", {})) for pair in zip(value, accepted, strict=True)
            )
        )
    if isinstance(accepted, str):
        is_placeholder = accepted == OMITTED and schema.get("type") != "string"
        return isinstance(value, str) and not is_placeholder and normalized(value) == normalized(accepted)
    # An integer may stand for a float, but not the reverse, and a boolean for neither.
    is_number = type(value) in (int, float) and schema.get("type", "number") == "number"
    return value == accepted and (type(value) is type(accepted) or is_number)


def normalized(text):
    return IGNORED_IN_STRINGS.sub("", text).lower().replace("'", '"')


def sample(count, categories=CATEGORIES, skip=0):
    """`count` tasks, taken from each category in turn, after the first `skip` of a fixed shuffle."""
    shuffled = [random.Random(0).sample(tasks, len(tasks)) for tasks in map(load, categories)]
    return [task for turn in zip(*shuffled, strict=False) for task in turn][skip : skip + count]


def load(category):
    file = f"BFCL_v4_{category}.json"
    answers = {} if category == "irrelevance" else read_rows(f"possible_answer/{file}")
    return [
        Task(
            task_id,
            category,
            row["question"][0],
            {function["name"]: function for function in map(openai_function, row["function"])},
            [
                (openai_name(name), accepted)
                for call in answers.get(task_id, {}).get("ground_truth", ())
                for name, accepted in call.items()
            ],
        )
        for task_id, row in read_rows(file).items()
    ]


def read_rows(file):
    """The rows whose id has an even CRC32, by id. The others are held out, so that nobody tunes on them."""

    def install(folder):
        pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
        subprocess.run([*pip, "--no-deps", "--target", folder, f"bfcl-eval=={VERSION}"], check=True)

    path = cached(f"bfcl-eval-{VERSION}", install) / "bfcl_eval/data" / file
    with path.open(encoding="utf-8") as lines:
        return {row["id"]: row for row in map(json.loads, lines) if zlib.crc32(row["id"].encode()) % 2 == 0}


def openai_function(function):
    return function | {
        "name": openai_name(function["name"]),
        "parameters": json_schema(function["parameters"]),
    }


def openai_name(name):
    return name.replace(".", "_")


def json_schema(schema):
    """BFCL's schema with JSON's names for types in place of Python's."""
    converted = schema | {"type": JSON_TYPES.get(schema["type"], schema["type"])}
    if "properties" in schema:
        converted["properties"] = {key: json_schema(member) for key, member in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = json_schema(schema["items"])
    return converted
