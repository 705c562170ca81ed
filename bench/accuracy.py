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

from bench import extractions
from tests.corpus import SHARED
from tests.servers.proxy import Client, chatshim_process

LONGEST_SCHEMA = 400
"""Characters of compact JSON. A CPU reads prompts slowly, and short schemas have replies that finish."""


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
    async def run(title, url, cases, judge):
        async with Client(url) as client:
            counts = await tally(client, cases, judge, options)
        print(f"{title}: {dict(counts)}", flush=True)
        return counts

    holds = True
    for kind in (extractions.tuned, extractions.held_out):
        tasks = [(question, *answer) for question, answer in kind()][: options.extractions]
        through = await run(f"{kind.__name__} extractions, chatshim", chatshim.url, tasks, is_right)
        alone = await run(f"{kind.__name__} extractions, the server alone", options.url, tasks, is_right)
        holds &= through["good"] >= alone["good"]
    examples = [("Give a short example.", schema, schema) for schema in corpus_schemas(options.schemas)]
    corpus = await run("corpus schemas, chatshim", chatshim.url, examples, is_valid)
    return holds and not corpus["bad"]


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
