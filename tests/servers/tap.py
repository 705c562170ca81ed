"""A recording relay, to put between chatshim and a real server."""

import json
import urllib.request

import aiohttp
from aiohttp import web

from tests.servers.fake_llama import split_prompts, tokenize_parts
from tests.servers.loopback import Loopback

GENERATING = {"/completion", "/completions", "/v1/completions", "/chat/completions", "/v1/chat/completions"}
NOT_RELAYED = {"host", "connection", "keep-alive", "transfer-encoding", "content-length"}
PROMPT_FIELDS = {
    "model",
    "prompt",
    "messages",
    "tools",
    "tool_choice",
    "add_special_tokens",
    "add_generation_prompt",
    "continue_final_message",
    "chat_template_kwargs",
    "reasoning_effort",
    "truncate_prompt_tokens",
}


def end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in NOT_RELAYED]


class Tap(Loopback):
    def __init__(self, server):
        super().__init__()
        self.server, self.kind = server, server.kind
        self.open_generations = 0

    @property
    def generating_requests(self):
        """Leaves out prewarming, and the questions about llama.cpp's flags, whose prompt has no tokens."""
        asked = (one for one in self.requests if one.path in GENERATING and not one.is_prewarming)
        return [one for one in asked if one.body.get("prompt") != [[]]]

    async def handle(self, request, recorded):
        generates = recorded.path in GENERATING
        self.open_generations += generates
        try:
            async with (
                aiohttp.ClientSession(
                    auto_decompress=False, skip_auto_headers=["Accept-Encoding"]
                ) as session,
                session.request(
                    request.method,
                    self.server.url + request.raw_path,
                    headers=end_to_end(request.headers),
                    data=recorded.data or None,
                    allow_redirects=False,
                ) as upstream,
            ):
                response = web.StreamResponse(status=upstream.status, headers=end_to_end(upstream.headers))
                await response.prepare(request)
                async for data in upstream.content.iter_any():
                    await response.write(data)
                return response
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.abort()
            return web.Response()
        finally:
            self.open_generations -= generates

    def prompt_ids(self, request=None, index=0):
        """The tokens that the model got for a recorded request (by default the last), by asking again."""
        request = request or self.generating_requests[-1]
        body = {name: value for name, value in request.body.items() if name in PROMPT_FIELDS}

        def ask(path, **fields):
            headers = {"Content-Type": "application/json"}
            if key := request.headers.get("Authorization"):
                headers["Authorization"] = key
            question = urllib.request.Request(
                self.server.url + path, json.dumps(body | fields).encode(), headers
            )
            with urllib.request.urlopen(question, timeout=300) as response:
                return json.load(response)

        if self.kind == "vllm":
            reply = ask(request.path, max_tokens=1, return_token_ids=True)
            return reply.get("prompt_token_ids") or reply["choices"][index]["prompt_token_ids"]

        def encode(text, add_special):
            return ask("/tokenize", content=text, add_special=add_special)["tokens"]

        if request.path.endswith("/chat/completions"):
            ids = encode(ask("/apply-template")["prompt"], True)
            evaluated = ask(request.path, max_tokens=1)["usage"]["prompt_tokens"]
        else:
            ids = tokenize_parts(split_prompts(body["prompt"])[index], encode, True)
            reply = ask("/completion", n_predict=1)
            evaluated = (reply[index] if isinstance(reply, list) else reply)["tokens_evaluated"]
        assert len(ids) == evaluated, f"llama.cpp evaluated {evaluated} tokens, not {ids}"
        return ids
