"""Sends one chat to llama.cpp alone and through chatshim, and reads what the model and the client got."""

import contextlib
import json
from dataclasses import dataclass

from tests.servers.proxy import Client
from tests.servers.puppet import puppet_server

CHAT = "/v1/chat/completions"
USUAL_FIELDS = {"model": "m", "max_tokens": 40, "stream_options": {"include_usage": True}}
HOW_THE_REPLY_IS_READ = {"chat_format", "reasoning_format", "reasoning_in_content", "generation_prompt"}
NOT_SAMPLING = HOW_THE_REPLY_IS_READ | {"stream", "timings_per_token", "stop", "preserved_tokens"}


@dataclass(frozen=True)
class Outcome:
    prompt: str
    prompt_tokens: int
    sampling: dict
    reply: dict
    """The first choice's text, reasoning, calls and finish reason, whether it was streamed or not."""
    payloads: list
    """The response, or each event of a stream."""


@contextlib.contextmanager
def observed_puppet(family, scripts, build, **options):
    """Run a puppet on one slot, which shows the prompt and settings of its last request at `/slots`."""
    env = {"LLAMA_SERVER_SLOTS_DEBUG": "1"}
    with puppet_server(family, scripts, build, slots=1, env=env, **options) as server:
        yield server


async def both_ways(server, proxy, body):
    """The `Outcome` of a chat on the server alone, and through the proxy."""
    return [await outcome(server, url, body) for url in (server.url, proxy.url)]


async def assert_same(server, proxy, body):
    """Assert that prompt, sampling and reply are the same both ways, and return the outcome."""
    alone, proxied = await both_ways(server, proxy, body)
    assert proxied.prompt == alone.prompt
    assert proxied.prompt_tokens == alone.prompt_tokens
    assert proxied.sampling == alone.sampling
    assert proxied.reply == alone.reply
    return proxied


async def outcome(server, url, body):
    async with Client(url) as client, Client(server.url) as observer:
        response = await client.post(CHAT, USUAL_FIELDS | body)
        assert response.status == 200, response.text
        [slot] = (await observer.get("/slots")).json
    payloads = response.events if body.get("stream") else [response.json]
    sampling = {
        name: value
        for name, value in slot["params"].items()
        if name not in NOT_SAMPLING and not name.startswith("grammar")
    }
    return Outcome(slot["prompt"], payloads[-1]["usage"]["prompt_tokens"], sampling, fold(payloads), payloads)


def fold(payloads):
    text, reasoning, calls, finish = "", "", {}, None
    for choice in (choice for payload in payloads for choice in payload["choices"]):
        message = choice.get("message") or choice["delta"]
        text += message.get("content") or ""
        reasoning += message.get("reasoning_content") or ""
        for place, call in enumerate(message.get("tool_calls") or ()):
            parts = calls.setdefault(call.get("index", place), {"name": "", "arguments": ""})
            for key in parts:
                parts[key] += call["function"].get(key, "")
        finish = choice["finish_reason"] or finish
    calls = [(call["name"], json.loads(call["arguments"])) for call in calls.values()]
    return {"text": text, "reasoning": reasoning, "calls": calls, "finish": finish}
