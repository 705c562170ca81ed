"""How right constrained replies are on a real server, and what they cost in tokens.

Run `python -m bench.accuracy URL`, with a server such as `python -m tests.servers llama --slots 8`.
It exits with 1 if an invalid reply is delivered as complete, or if chatshim gets fewer extractions
right than the server alone.
"""

import argparse
import asyncio
import json
import random
import sys
from collections import Counter

import jsonschema

from tests.corpus import SHARED
from tests.servers.proxy import Client, chatshim_process

LONGEST_SCHEMA = 400
"""Characters of compact JSON. A CPU reads prompts slowly, and short schemas have replies that finish."""

TEXT, COUNT = {"type": "string"}, {"type": "integer"}
NAMES = ["Alice", "Omar", "Mei", "Jonas", "Priya", "Carlos", "Nora", "Felix", "Amina", "Hugo"]
CITIES = ["Paris", "Tokyo", "Berlin", "Lagos", "Sydney", "Toronto", "Lisbon", "Vienna", "Seoul", "Boston"]
GOODS = ["apples", "chairs", "pencils", "lamps", "books", "plates", "towels", "candles", "ropes", "maps"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
WEATHER = ["sunny", "rainy", "windy"]


def extractions():
    """Five kinds of task, ten of each: a question, its schema and the right answer."""
    for at, (name, city, goods) in enumerate(zip(NAMES, CITIES, GOODS, strict=True)):
        age, number, day, sky = 21 + 5 * at, 3 + 7 * at, DAYS[at % 5], WEATHER[at % 3]
        kinds = {
            f"Extract the person: {name} is {age} years old.": {"name": (TEXT, name), "age": (COUNT, age)},
            f"{name} moved to {city} in {1990 + 3 * at}. Who moved, where to, and when?": {
                "person": (TEXT, name),
                "city": (TEXT, city),
                "year": (COUNT, 1990 + 3 * at),
            },
            f"Read this order: please send us {number} {goods}.": {
                "item": (TEXT | {"description": "what is ordered"}, goods),
                "quantity": (COUNT | {"minimum": 1}, number),
            },
            f"Extract the booking: the meeting is on {day} in room {100 + number}.": {
                "day": ({"enum": DAYS}, day),
                "room": (COUNT, 100 + number),
            },
            f"Report: it is {sky} in {city} today, at {age - 18} degrees.": {
                "city": (TEXT, city),
                "weather": ({"enum": WEATHER}, sky),
                "degrees": (COUNT, age - 18),
            },
        }
        for question, fields in kinds.items():
            properties = {key: schema for key, (schema, _) in fields.items()}
            schema = {"type": "object", "properties": properties, "required": list(fields)}
            yield question, schema, {key: value for key, (_, value) in fields.items()}


def corpus_schemas(count):
    with (SHARED / "data/schemas.jsonl").open(encoding="utf-8") as lines:
        schemas = [json.loads(line)["schema"] for line in lines]
    short = [one for one in schemas if len(json.dumps(one, separators=(",", ":"))) <= LONGEST_SCHEMA]
    return random.Random(0).sample(short, count)


def is_right(text, expected):
    return json.loads(text.lower()) == json.loads(json.dumps(expected).lower())


def is_valid(text, schema):
    """Judged by another library than the one that chatshim validates with."""
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=kind.FORMAT_CHECKER).is_valid(json.loads(text))


async def tally(client, cases, judge, options):
    """Each case is a question, a schema and what `judge` needs to tell a good reply."""
    counts, turns = Counter(good=0, bad=0), asyncio.Semaphore(options.parallel)

    async def ask(question, schema, truth):
        body = {
            "messages": [{"role": "user", "content": question}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
            "temperature": 0,
            "max_tokens": options.max_tokens,
        }
        async with turns:
            reply = await client.post("/v1/chat/completions", body)
        if reply.status != 200:
            counts[f"status {reply.status}"] += 1
            return
        (choice,), usage = reply.json["choices"], reply.json["usage"]
        counts.update({key: usage[key] for key in ("prompt_tokens", "completion_tokens")})
        if choice["finish_reason"] != "stop":
            counts[choice["finish_reason"]] += 1
            return
        try:
            counts["good" if judge(choice["message"]["content"], truth) else "bad"] += 1
        except json.JSONDecodeError:
            counts["bad"] += 1

    await asyncio.gather(*(ask(*case) for case in cases))
    return counts


async def measure(options, chatshim):
    tasks = list(extractions())[: options.extractions]
    examples = [("Give a short example.", schema, schema) for schema in corpus_schemas(options.schemas)]
    results = []
    for title, url, cases, judge in [
        ("extractions, chatshim", chatshim.url, tasks, is_right),
        ("extractions, the server alone", options.url, tasks, is_right),
        ("corpus schemas, chatshim", chatshim.url, examples, is_valid),
    ]:
        async with Client(url) as client:
            results.append(await tally(client, cases, judge, options))
        print(f"{title}: {dict(results[-1])}", flush=True)
    through, alone, corpus = results
    return through["good"] >= alone["good"] and not corpus["bad"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--extractions", type=int, default=50)
    parser.add_argument("--schemas", type=int, default=100)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--parallel", type=int, default=8)
    options = parser.parse_args()
    with chatshim_process(options.url) as chatshim:
        sys.exit(0 if asyncio.run(measure(options, chatshim)) else 1)


if __name__ == "__main__":
    main()
