"""Whether a real server's constrained replies are valid, on schemas from the corpus.

Run `python -m bench.validity URL`, with a server such as `python -m tests.servers llama --slots 8`.
It exits with 1 if an invalid reply is delivered as complete.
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


def corpus_schemas(count):
    with (SHARED / "data/schemas.jsonl").open(encoding="utf-8") as lines:
        schemas = [json.loads(line)["schema"] for line in lines]
    short = [one for one in schemas if len(json.dumps(one, separators=(",", ":"))) <= LONGEST_SCHEMA]
    return random.Random(0).sample(short, count)


def is_valid(text, schema):
    """Judged by another library than the one that chatshim validates with."""
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=kind.FORMAT_CHECKER).is_valid(json.loads(text))


async def tally(client, options):
    """Asks for an example of each schema, and counts the outcomes and the tokens."""
    counts, turns = Counter(valid=0, invalid=0), asyncio.Semaphore(options.parallel)

    async def ask(schema):
        body = {
            "messages": [{"role": "user", "content": "Give a short example."}],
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
            counts["valid" if is_valid(choice["message"]["content"], schema) else "invalid"] += 1
        except json.JSONDecodeError:
            counts["invalid"] += 1

    await asyncio.gather(*map(ask, corpus_schemas(options.schemas)))
    return counts


async def measure(options, chatshim):
    async with Client(chatshim.url) as client:
        counts = await tally(client, options)
    print(dict(counts))
    return not counts["invalid"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--schemas", type=int, default=100)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--parallel", type=int, default=8)
    options = parser.parse_args()
    with chatshim_process(options.url) as chatshim:
        sys.exit(0 if asyncio.run(measure(options, chatshim)) else 1)


if __name__ == "__main__":
    main()
