"""A strict stand-in for llama-swap, written from the source of v250. It holds one model at a time."""

import json

import aiohttp
from aiohttp import web

from tests.servers.loopback import Loopback
from tests.servers.tap import end_to_end

ROUTED_BY_MODEL = {
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"),
    *("/completion", "/infill", "/rerank"),
}


class LlamaSwap(Loopback):
    """Forwards to `servers`, by name. `peers` are models that it reaches only on the routes above."""

    def __init__(self, servers, peers=()):
        super().__init__()
        self.servers, self.peers = servers, dict(peers)
        self.loads = []
        """Each model that it had to load, in order."""
        self.running = None

    async def handle(self, request, recorded):
        if request.method == "GET" and (reply := self.own_reply(recorded.path)) is not None:
            return web.json_response(reply)
        if recorded.path.startswith("/upstream/"):
            for name in self.servers:
                if recorded.path.startswith(prefix := f"/upstream/{name}/"):
                    return await self.forward(request, recorded, name, recorded.path[len(prefix) - 1 :])
        elif request.method == "POST" and recorded.path in ROUTED_BY_MODEL:
            if (name := json.loads(recorded.data).get("model")) in self.servers | self.peers:
                return await self.forward(request, recorded, name, recorded.path)
        elif recorded.path == "/props" and (name := recorded.query.get("model")) in self.servers:
            return await self.forward(request, recorded, name, recorded.path)
        return web.json_response({"error": "not found"}, status=404)

    def own_reply(self, path):
        names = [*self.servers, *self.peers]
        states = {name: {"value": "loaded" if name == self.running else "unloaded"} for name in names}
        entries = [{"id": name, "owned_by": "llama-swap", "status": states[name]} for name in names]
        running = [{"model": self.running, "state": "ready", "cmd": "serve"}] if self.running else []
        replies = {"/health": "OK", "/api/version": {"version": "250"}, "/running": {"running": running}}
        return {"object": "list", "data": entries} if path == "/v1/models" else replies.get(path)

    async def forward(self, request, recorded, name, path):
        if name in self.servers and name != self.running:
            self.running = name
            self.loads.append(name)
        url = (self.servers | self.peers)[name].url + path
        options = {
            "params": recorded.query,
            "headers": end_to_end(request.headers),
            "data": recorded.data or None,
        }
        async with aiohttp.request(request.method, url, **options) as upstream:
            response = web.StreamResponse(status=upstream.status, headers=end_to_end(upstream.headers))
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                await response.write(data)
            return response
