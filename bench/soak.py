"""One worker under many open streams, and after many requests: `python -m bench.soak [STREAMS [REQUESTS]]`.

The clients and the canned server share this process, and chatshim has its own. Linux only.
"""

import asyncio
import contextlib
import resource
import sys
from pathlib import Path

import aiohttp
import msgspec
import uvloop
from aiohttp import web

from bench.load import resident_mb
from bench.upstream import ROUTES, SHARED_ROUTES, Stream
from tests.servers.process import free_port
from tests.servers.proxy import chatshim_process, config_for

TOKENS = 40
"""In each of the open streams."""
CONCURRENCY = 32
CHATS = "/v1/chat/completions"


def event(text, reason=None):
    usage = {"prompt_tokens": 20, "completion_tokens": 1}
    chunk = {"choices": [{"index": 0, "text": text, "finish_reason": reason}], "usage": usage}
    return b"data: %b\n\n" % msgspec.json.encode(chunk)


class Upstream:
    """The canned vLLM, which also does what a prompt tells it to between two bars."""

    def __init__(self):
        self.open = 0
        self.released = asyncio.Event()

    async def handle(self, request):
        data = await request.content.read()
        route = (SHARED_ROUTES | ROUTES["vllm"]).get(request.path)
        if route is None:
            return web.json_response({"detail": "Not Found"}, status=404)
        if request.path == "/v1/completions" and b"|do " in data:
            self.open += 1
            try:
                return await self.obey(
                    request, *data.partition(b"|do ")[2].partition(b"|")[0].decode().split()
                )
            finally:
                self.open -= 1
        reply = route(msgspec.json.decode(data)) if callable(route) else route
        return await reply.send(request) if isinstance(reply, Stream) else web.json_response(reply)

    async def obey(self, request, order, number):
        if order == "refuse":
            return web.json_response({"error": {"message": "It failed."}}, status=500)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event(f" {number}.0"))
        if order == "count":
            await self.released.wait()
            for place in range(1, TOKENS):
                await response.write(event(f" {number}.{place}", "stop" if place == TOKENS - 1 else None))
                await asyncio.sleep(0)
        elif order == "garble":
            await response.write(b"data: {not json\n\n")
        elif order == "drop":
            request.transport.close()
        else:
            await asyncio.Event().wait()
        return response


def chat(text, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": 50, **fields}


def mixed(number):
    """A path, a body and what its reply must hold; with nothing to hold, the client leaves early."""
    text = f"When is high tide on day {number}? " * (1 + number % 97)
    if number % 100 == 0:
        properties = {"port": {"type": "string", "description": f"Day {number}"}, "hour": {"type": "integer"}}
        schema = {"name": "tide", "schema": {"type": "object", "properties": properties}}
        return CHATS, chat(text, response_format={"type": "json_schema", "json_schema": schema}), b"Brest"
    return [
        (CHATS, chat(text), b"noon"),
        (CHATS, chat(text, model=f"name-{number}"), b"noon"),
        (CHATS, chat(text, stream=True), b"[DONE]"),
        (CHATS, chat(text, stream=True, stop=[f"stop {number}"]), b"[DONE]"),
        ("/v1/completions", {"prompt": text, "n": 2}, b"noon"),
        ("/v1/embeddings", {"model": "m", "input": text}, b"embedding"),
        (f"/nothing/{number}", {}, b"Not Found"),
        (CHATS, chat(text, temperature="warm"), b"invalid_request_error"),
        (CHATS, chat(f"|do refuse {number}|"), b"upstream_error"),
        (CHATS, chat(f"|do garble {number}|", stream=True), b"upstream_error"),
        (CHATS, chat(f"|do drop {number}|", stream=True), b"upstream_error"),
        (CHATS, chat(f"|do stall {number}|", stream=True), None),
    ][number % 12]


async def hold_streams(session, upstream, pid, count):
    opening, begun = asyncio.Semaphore(200), []

    async def is_intact(number):
        async with opening:
            response = await session.post(CHATS, json=chat(f"|do count {number}|", stream=True))
        begun.append(number)
        *chunks, done = (await response.read()).removeprefix(b"data: ").split(b"\n\ndata: ")
        deltas = (msgspec.json.decode(chunk.partition(b"\n")[0])["choices"][0]["delta"] for chunk in chunks)
        text = "".join(delta.get("content", "") for delta in deltas)
        return done == b"[DONE]\n\n" and text.split() == [f"{number}.{place}" for place in range(TOKENS)]

    streams = asyncio.gather(*map(is_intact, range(count)))
    while len(begun) < count and not streams.done():
        await asyncio.sleep(0.1)
    print(f"{upstream.open} streams open at once: {resident_mb(pid):.0f} MB resident")
    upstream.released.set()
    intact = sum(await streams)
    peak = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    print(f"{intact} of {count} had all their {TOKENS} tokens, in order; {peak:.0f} MB at the peak")
    return intact == count and peak < 300


async def send_mixed(session, upstream, pid, count):
    async def work(numbers):
        for number in numbers:
            path, body, expected = mixed(number)
            async with session.post(path, json=body) as response:
                if expected and expected not in (reply := await response.read()):
                    raise RuntimeError(f"Request {number} got {response.status}: {reply[:500]!r}")

    sizes, left = [], 0
    for span in (range(count // 10), range(count // 10, count)):
        numbers = iter(span)
        await asyncio.gather(*(work(numbers) for _ in range(CONCURRENCY)))
        await asyncio.sleep(8)  # Until idle connections to the server have closed.
        sizes.append(resident_mb(pid))
        left += upstream.open
        files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        print(
            f"After {span.stop} requests: {sizes[-1]:.1f} MB, {files} open files, {upstream.open} generations"
        )
    print(f"Growth: {sizes[1] / sizes[0] - 1:+.1%}")
    return sizes[1] <= 1.1 * sizes[0] and not left


async def measure(trial, count):
    """On a new process. Returns whether the figures are within their bounds."""
    upstream, port = Upstream(), free_port()
    async with contextlib.AsyncExitStack() as stack:
        runner = web.ServerRunner(web.Server(upstream.handle, handler_cancellation=True, access_log=None))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", port, backlog=8192).start()
        process = chatshim_process(config=config_for(f"http://127.0.0.1:{port}"))
        proxy = await asyncio.to_thread(stack.enter_context, process)
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=600)
        async with aiohttp.ClientSession(proxy.url, connector=connector, timeout=timeout) as session:
            return await trial(session, upstream, proxy.pid, count)


def main(streams=5000, requests=200_000):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return all([uvloop.run(measure(hold_streams, streams)), uvloop.run(measure(send_mixed, requests))])


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
