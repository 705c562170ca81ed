"""The requests that are measured."""

import random
from functools import partial

from bench.load import Case
from bench.upstream import CALL_CUE, MODEL, PACED_TOKENS

SIZES = {"small": 0, "130 kB": 130_000}
TURN_BYTES = 1300
CHAT = "/v1/chat/completions"
POLICIES = {"as-chat": {"prompts_as": "chat", "chats_as": "chat"}, "agent": {"reasoning_format": "think"}}
SCHEMA = {
    "type": "object",
    "properties": {"port": {"type": "string", "description": "The harbour"}, "hour": {"type": "integer"}},
    "required": ["port"],
    "additionalProperties": False,
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": f"tool_{n}", "description": f"Looks up table {n}.", "parameters": SCHEMA},
    }
    for n in range(10)
]

_random = random.Random(7)
_SENTENCE = 'the tide turns at noon, and "low water" follows by six. A café opens if depth < 3 m [sic].\n'
_WORDS = _SENTENCE.split(" ")
_TEXT = " ".join(_random.choices(_WORDS, k=400_000))


def text(size):
    start = _random.randrange(len(_TEXT) - size)
    return _TEXT[start : start + size]


def messages(size, question="When does the tide turn?"):
    turns = [{"role": "system", "content": "You are a harbour master's assistant."}]
    for _ in range(size // (2 * TURN_BYTES)):
        turns += [{"role": role, "content": text(TURN_BYTES)} for role in ("user", "assistant")]
    return [*turns, {"role": "user", "content": f"Ship {_random.getrandbits(40)} asks: {question}"}]


def chat(size, **fields):
    return {"model": MODEL, "messages": messages(size), "temperature": 0.7, "max_tokens": 64} | fields


def completion(size, **fields):
    return {"model": MODEL, "prompt": text(size or 100), "temperature": 0.7, "max_tokens": 64} | fields


def response(size, **fields):
    return {"model": MODEL, "input": messages(size), "temperature": 0.7, "max_output_tokens": 64} | fields


def tool_chat(size, **fields):
    return chat(0, tools=TOOLS if size else TOOLS[:1], messages=messages(size, CALL_CUE)) | fields


def embedding(size):
    return {"model": MODEL, "input": text(size or 100)}


_JSON_MODE = {"type": "json_schema", "json_schema": {"name": "tide", "schema": SCHEMA}}
INTERFACES = {
    "chat": (CHAT, chat, b"noon"),
    "completions": ("/v1/completions", completion, b"noon"),
    "responses": ("/v1/responses", response, b"noon"),
    "messages": ("/v1/messages", chat, b"noon"),
    "raw to chat": ("/v1/completions", partial(completion, model="as-chat"), b"noon"),
    "JSON": (CHAT, partial(chat, response_format=_JSON_MODE), b"Brest"),
    "tools": (CHAT, tool_chat, b'"tool_calls"'),
    "explain": ("/chatshim/explain", chat, b'"upstream"'),
    "relay": ("/v1/embeddings", embedding, b"embedding"),
}
_PACED = {"stream": True, "max_tokens": PACED_TOKENS}
STREAMS = {
    "chat": (CHAT, partial(chat, 0, **_PACED), b"[DONE]"),
    "completions": ("/v1/completions", partial(completion, 0, **_PACED), b"[DONE]"),
    "responses": (
        "/v1/responses",
        partial(response, 0, stream=True, max_output_tokens=PACED_TOKENS),
        b"response.completed",
    ),
    "messages": ("/v1/messages", partial(chat, 0, **_PACED), b"message_stop"),
    "raw to chat": ("/v1/completions", partial(completion, 0, model="as-chat", **_PACED), b"[DONE]"),
    "tools": (CHAT, partial(tool_chat, 0, model="agent", **_PACED), b"[DONE]"),
    "relay": ("/relayed", partial(chat, 0, **_PACED), b"[DONE]"),
}


def sized(interface, size):
    path, body, expected = INTERFACES[interface]
    return Case(path, partial(body, size), expected, count=min(2000, 40_000_000 // max(size, 1)))


def columns(interface):
    """An interface's cases, by the name of their column."""
    cases = {name: sized(interface, size) for name, size in SIZES.items()}
    if interface in STREAMS:
        cases["token"] = Case(*STREAMS[interface], is_stream=True)
    return cases
