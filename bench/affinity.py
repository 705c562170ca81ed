"""What keeping a conversation on its replica gains over round robin: `python -m bench.affinity`.

Two real llama.cpp servers each have a cache for `SLOTS` conversations, and there are more than that.
For round robin, the same chatshim has two more servers as a model each, and the client takes turns.
"""

import asyncio
import contextlib
import itertools
import random
import statistics
import time

import aiohttp
import msgspec

from bench.load import cpu_seconds
from tests.servers.llama import llama_server
from tests.servers.proxy import chatshim_process

SLOTS = 7
CONVERSATIONS = 9
TURNS = 3
SYSTEM = "You keep the log of a harbour. Answer briefly."
CARGOES = ["salt", "timber", "wool", "coal", "grain", "slate", "cider", "rope"]


def opening(number):
    draw = random.Random(number)
    entries = (f"Ship {draw.randrange(1000)} brought {draw.choice(CARGOES)}." for _ in range(30))
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": " ".join(entries)}]


class Arm:
    """Two servers, and the conversations that are sent to them under the names in `models`, in turn."""

    def __init__(self, label, servers, models):
        self.label, self.servers, self.models = label, servers, itertools.cycle(models)
        self.conversations = [opening(number) for number in range(CONVERSATIONS)]
        self.results = []

    def clocks(self):
        return time.perf_counter(), sum(cpu_seconds(server.pid) for server in self.servers)

    async def turn(self, session, number):
        messages = self.conversations[number]
        body = {"model": next(self.models), "messages": messages, "max_tokens": 2, "temperature": 0}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        before = self.clocks()
        async with session.post("/v1/chat/completions", json=body, raise_for_status=True) as response:
            after = self.clocks()  # The status waits for the first token.
            lines = (await response.read()).splitlines()
        *chunks, last = [msgspec.json.decode(line[6:]) for line in lines if line.startswith(b"data: {")]
        reply = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "And then?"}]
        counts = last["usage"]["prompt_tokens"], last["usage"]["prompt_tokens_details"]["cached_tokens"]
        self.results.append((after[0] - before[0], after[1] - before[1], *counts))

    def report(self):
        """Prints the means over the later turns, and returns the two times."""
        wall, cpu, prompt, cached = map(statistics.mean, zip(*self.results[CONVERSATIONS:], strict=True))
        print(
            f"{self.label}: first token in {wall * 1000:.0f} ms, for {cpu * 1000:.0f} ms of server CPU; "
            f"{cached / prompt:.0%} of {prompt:.0f} prompt tokens cached"
        )
        return wall, cpu


async def converse(url, arms):
    """The arms alternate, so that whatever else the machine does slows both alike."""
    async with aiohttp.ClientSession(url) as session:
        for _, number, arm in itertools.product(range(TURNS), range(CONVERSATIONS), arms):
            await arm.turn(session, number)


def main():
    with contextlib.ExitStack() as stack:
        # Its second cache, in host memory, is off: that would hold all of so few conversations.
        flags = ["--cache-ram", 0, "--slot-prompt-similarity", 0.5]
        a, b, c, d = (
            stack.enter_context(llama_server(context=512, slots=SLOTS, flags=flags)) for _ in range(4)
        )
        models = {"both": {"upstream": [a.url, b.url]}, "c": {"upstream": c.url}, "d": {"upstream": d.url}}
        arms = [Arm("Affinity", [a, b], ["both"]), Arm("Round robin", [c, d], ["c", "d"])]
        asyncio.run(converse(stack.enter_context(chatshim_process(config={"models": models})).url, arms))
    wall, cpu = (slow / quick for quick, slow in zip(*(arm.report() for arm in arms), strict=True))
    print(f"With affinity, later turns begin {wall:.1f} times as fast, and {cpu:.1f} times by CPU time")


if __name__ == "__main__":
    main()
