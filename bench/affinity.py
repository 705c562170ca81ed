"""What keeping a conversation on its replica gains over round robin: `python -m bench.affinity`.

Two real llama.cpp servers each have a cache for `SLOTS` conversations, and there are more than that.
For round robin, the same chatshim has each server as a model of its own, and the client takes turns.
"""

import asyncio
import contextlib
import itertools
import random
import statistics
import time

import aiohttp
import msgspec

from tests.servers.llama import llama_server
from tests.servers.proxy import chatshim_process

SLOTS = 6
CONVERSATIONS = 9
TURNS = 4
SYSTEM = "You keep the log of a harbour. Answer briefly."
CARGOES = ["salt", "timber", "wool", "coal", "grain", "slate", "cider", "rope"]


def opening(number):
    draw = random.Random(number)
    entries = (f"Ship {draw.randrange(1000)} brought {draw.choice(CARGOES)}." for _ in range(40))
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": " ".join(entries)}]


async def turn(session, model, messages):
    """Returns the seconds to the first token, and the usage."""
    body = {"model": model, "messages": messages, "max_tokens": 4, "temperature": 0}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    start = time.perf_counter()
    async with session.post("/v1/chat/completions", json=body, raise_for_status=True) as response:
        seconds = time.perf_counter() - start  # The status waits for the first token.
        lines = (await response.read()).splitlines()
    *chunks, last = [msgspec.json.decode(line[6:]) for line in lines if line.startswith(b"data: {")]
    reply = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "And then?"}]
    return seconds, last["usage"]


async def later_turns(url, models):
    conversations, names = [opening(number) for number in range(CONVERSATIONS)], itertools.cycle(models)
    async with aiohttp.ClientSession(url) as session:
        results = [await turn(session, next(names), each) for _ in range(TURNS) for each in conversations]
    return results[CONVERSATIONS:]


def measure(label, models):
    with contextlib.ExitStack() as stack:
        # Its second cache, in host memory, is off: that would hold all of so few conversations.
        flags = ["--cache-ram", 0, "--slot-prompt-similarity", 0.5]
        urls = [stack.enter_context(llama_server(context=1024, slots=SLOTS, flags=flags)).url for _ in "ab"]
        config = {
            "models": {"both": {"upstream": urls}, "a": {"upstream": urls[0]}, "b": {"upstream": urls[1]}}
        }
        results = asyncio.run(later_turns(stack.enter_context(chatshim_process(config=config)).url, models))
    times = [seconds * 1000 for seconds, _ in results]
    prompt = sum(usage["prompt_tokens"] for _, usage in results)
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for _, usage in results)
    print(
        f"{label}: first token after {statistics.mean(times):.0f} ms (median {statistics.median(times):.0f}); "
        f"{cached / prompt:.0%} of {prompt / len(results):.0f} prompt tokens cached"
    )
    return statistics.mean(times)


def main():
    sticky, in_turn = measure("Affinity", ["both"]), measure("Round robin", ["a", "b"])
    print(f"Later turns reach their first token {in_turn / sticky:.1f} times as fast with affinity")
    return in_turn / sticky


if __name__ == "__main__":
    main()
