"""The least that these libraries can cost: `python -m bench.bare UPSTREAM PORT`.

It turns a chat into a completion and the reply back, and checks, logs and counts nothing.
"""

import asyncio
import sys

import aiohttp
import jinja2
import uvloop
from aiohttp import web
from msgspec.json import decode, encode

from bench.upstream import TEMPLATE

render = jinja2.Template(TEMPLATE).render


def as_chat(data, key):
    reply = decode(data)
    for choice in reply["choices"]:
        choice[key] = {"content": choice.pop("text")}
    return encode(reply)


async def serve(upstream, port):
    client = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))

    async def handle(request):
        if request.method == "GET":
            return web.Response()
        body = decode(await request.read())
        body["prompt"] = render(messages=body.pop("messages"), add_generation_prompt=True)
        async with client.post("/v1/completions", data=encode(body)) as reply:
            if not body.get("stream"):
                return web.Response(body=as_chat(await reply.read(), "message"))
            response = web.StreamResponse()
            await response.prepare(request)
            # The canned server writes whole events.
            while part := await reply.content.readany():
                for event in part.split(b"\n\n")[:-1]:
                    data = b"[DONE]" if event.endswith(b"[DONE]") else as_chat(event[5:], "delta")
                    await response.write(b"data: %b\n\n" % data)
            return response

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=8192).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], int(sys.argv[2])))
