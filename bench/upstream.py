"""A canned model server that costs almost nothing: `python -m bench.upstream (vllm | llama.cpp | tgi) PORT`.

It answers at once with a short reply. A request that asks for `PACED_TOKENS` tokens gets them as a
real server would send them: one to a write, `PACE` a second.
"""

import asyncio
import contextlib
import random
import re
import sys

import msgspec
import uvloop
from aiohttp import web

from tests.servers.process import free_port, running

MODEL = "canned"
CONTEXT = 10_000_000
PACED_TOKENS = 100
PACE = 50
WORDS = [" The", " tide", " at", " Brest", " turns", " at", " noon", "."]
JSON_ANSWER = ['{"', "port", '":', ' "', "Brest", '",', ' "hour":', " 12}"]
TOOL_CALL = [
    "<tool_call>",
    '\n{"name": "',
    "tool_0",
    '", "arguments": ',
    '{"port": "',
    "Brest",
    '"}}\n',
    "</tool_call>",
]
CALL_CUE = "Call a tool."
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SPECIAL = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
]
VOCABULARY = SPECIAL + [chr(code) for code in range(128)]
IDS = {piece: token for token, piece in enumerate(VOCABULARY)}
PIECE = re.compile("|".join(map(re.escape, SPECIAL)) + r"|(?s:.)\w*")

encode = msgspec.json.encode

TIMINGS = {"cache_n": 4, "prompt_n": 16, "predicted_n": 9} | {
    f"{phase}_{rate}": 123.456789
    for phase in ("prompt", "predicted")
    for rate in ("ms", "per_token_ms", "per_second")
}


def tokenize(text):
    """A word is one token, with the id of its first character."""
    return [(IDS.get(piece) or IDS.get(piece[0], 0), piece) for piece in PIECE.findall(text)]


def render(messages):
    turns = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in messages)
    return turns + "<|im_start|>assistant\n"


def words_for(prompt, limit, grammar):
    if limit == PACED_TOKENS:
        return [WORDS[place % len(WORDS)] for place in range(limit)]
    if isinstance(prompt, str) and CALL_CUE in prompt[-200:]:
        return TOOL_CALL
    return JSON_ANSWER if grammar else WORDS


def openai_reply(body, is_chat):
    """vLLM's form, with its null fields."""
    prompt = body["messages"][-1]["content"] if is_chat else body["prompt"]
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    words = words_for(prompt, limit, "structured_outputs" in body or "response_format" in body)
    kind = (
        "text_completion"
        if not is_chat
        else "chat.completion.chunk"
        if body.get("stream")
        else "chat.completion"
    )
    envelope = {"id": "cmpl-8f2c1b7e9d3a4c56", "object": kind, "created": 1, "model": MODEL}

    def usage(count):
        return {"prompt_tokens": 20, "total_tokens": 20 + count, "completion_tokens": count}

    def choices(key, text, reason):
        said = (
            {key: {"role": "assistant", "content": text}} if is_chat else {"text": text, "stop_reason": None}
        )
        return [{"index": 0, **said, "logprobs": None, "finish_reason": reason, "token_ids": None}]

    if not body.get("stream"):
        return envelope | {"choices": choices("message", "".join(words), "stop"), "usage": usage(len(words))}
    options = body.get("stream_options") or {}
    chunks = [
        envelope
        | {"choices": choices("delta", word, "stop" if count == len(words) else None)}
        | {"usage": usage(count) if options.get("continuous_usage_stats") else None}
        for count, word in enumerate(words, 1)
    ]
    if options.get("include_usage"):
        chunks.append(envelope | {"choices": [], "usage": usage(len(words))})
    return Stream([*map(encode, chunks), b"[DONE]"])


def llama_reply(body):
    prompt = body["prompt"] if isinstance(body["prompt"], str) else body["prompt"][-1]
    words = words_for(prompt, body.get("n_predict"), "grammar" in body)
    counts = {"index": 0, "id_slot": -1, "tokens_evaluated": 20}
    chunks = [
        {"content": word, "tokens": [9], "stop": False, "tokens_predicted": count, **counts}
        for count, word in enumerate(words, 1)
    ]
    if body.get("timings_per_token"):
        chunks = [chunk | {"timings": TIMINGS} for chunk in chunks]
    last = {"content": "", "stop": True, "stop_type": "eos", "timings": TIMINGS}
    return Stream([*map(encode, chunks), encode(chunks[-1] | last)])


def tgi_reply(body):
    parameters = body["parameters"]
    words = words_for(body["inputs"], parameters.get("max_new_tokens"), "grammar" in parameters)
    token = {"id": 9, "logprob": -0.25, "special": False}
    chunks = [
        {"index": count, "token": token | {"text": word}, "generated_text": None, "details": None}
        for count, word in enumerate(words, 1)
    ]
    details = {"finish_reason": "stop_sequence", "generated_tokens": len(words), "input_length": 20}
    chunks[-1] |= {"generated_text": "".join(words), "details": details}
    return Stream([*map(encode, chunks)])


def vllm_tokens(body):
    tokens = tokenize(render(body["messages"]) if "messages" in body else body["prompt"])
    pieces = [piece for _, piece in tokens] if body.get("return_token_strs") else None
    return {"tokens": [token for token, _ in tokens], "token_strs": pieces, "max_model_len": CONTEXT}


def llama_tokens(body):
    content = body["content"]
    tokens = tokenize(content) if isinstance(content, str) else [(id, VOCABULARY[id]) for id in content]
    return {"tokens": [{"id": id, "piece": piece} if body.get("with_pieces") else id for id, piece in tokens]}


def tgi_tokens(text):
    return [{"id": token, "text": piece, "start": 0, "stop": 1} for token, piece in tokenize(text)]


def listing(**fields):
    return {"object": "list", "data": [{"id": MODEL, "object": "model", "created": 0, **fields}]}


ROUTES = {
    "vllm": {
        "/version": {"version": "0.32.0"},
        "/v1/models": listing(owned_by="vllm", root="/models/canned", max_model_len=CONTEXT),
        "/tokenizer_info": {
            "chat_template": TEMPLATE,
            "eos_token": "<|im_end|>",
            "added_tokens_decoder": dict(enumerate(SPECIAL)),
        },
        "/tokenize": vllm_tokens,
        "/v1/completions": lambda body: openai_reply(body, is_chat=False),
    },
    "llama.cpp": {
        "/v1/models": listing(owned_by="llamacpp", meta={"n_vocab": len(VOCABULARY), "n_ctx": CONTEXT}),
        "/props": {
            "chat_template": TEMPLATE,
            "eos_token": "<|im_end|>",
            "default_generation_settings": {"n_ctx": CONTEXT},
        },
        "/tokenize": llama_tokens,
        "/apply-template": lambda body: {"prompt": render(body["messages"])},
        "/completion": llama_reply,
    },
    "tgi": {
        "/v1/models": listing(owned_by=MODEL),
        "/info": {"model_id": "/models/canned", "max_stop_sequences": 4, "max_total_tokens": CONTEXT},
        "/tokenize": lambda body: tgi_tokens(body["inputs"]),
        "/chat_tokenize": lambda body: {"tokenize_response": tgi_tokens(render(body["messages"]))},
        "/generate_stream": tgi_reply,
    },
}
SHARED_ROUTES = {
    "/health": {},
    "/v1/chat/completions": lambda body: openai_reply(body, is_chat=True),
    "/relayed": lambda body: openai_reply(body, is_chat=True),
    "/v1/embeddings": {
        "object": "list",
        "data": [{"object": "embedding", "index": 0, "embedding": [0.125] * 64}],
    },
}


class Stream(list):
    async def send(self, request):
        events = [b"data: %b\n\n" % payload for payload in self]
        if len(events) < PACED_TOKENS:
            return web.Response(body=b"".join(events), content_type="text/event-stream")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        # Each stream has its own phase, so that no proxy gains from tokens that arrive together.
        loop = asyncio.get_running_loop()
        start = loop.time() + random.random() / PACE
        for place, event in enumerate(events):
            await asyncio.sleep(start + min(place, PACED_TOKENS - 1) / PACE - loop.time())
            await response.write(event)
        return response


async def serve(kind, port):
    routes = SHARED_ROUTES | ROUTES[kind]

    async def handle(request):
        data = await request.content.read()
        if request.path not in routes:
            return web.json_response({"detail": "Not Found"}, status=404)
        route = routes[request.path]
        reply = route(msgspec.json.decode(data)) if callable(route) else route
        if isinstance(reply, Stream):
            return await reply.send(request)
        return web.Response(body=encode(reply), content_type="application/json")

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=8192).start()
    await asyncio.Event().wait()


@contextlib.contextmanager
def canned(kind):
    port = free_port()
    with running(kind, [sys.executable, "-m", "bench.upstream", kind, port], port) as server:
        yield server


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], int(sys.argv[2])))
