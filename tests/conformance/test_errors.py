"""A request that cannot be answered gets the right status, in OpenAI's envelope, streamed or not."""

import json

import openai
import pytest

from tests.conformance.openai_api import conforms
from tests.servers.process import free_port
from tests.servers.proxy import Client

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = {CHAT: {"messages": [{"role": "user", "content": "Hi"}]}, COMPLETIONS: {"prompt": "Hi"}}
LONG = "word " * 5000
WRONG = [
    (CHAT, {"messages": "Hi"}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": [{"role": "user", "content": 5}]}, "content"),
    (CHAT, {"max_tokens": "1"}, "max_tokens"),
    (CHAT, {"temperature": "hot"}, "temperature"),
    (CHAT, {"response_format": {"type": "yaml"}}, "response_format"),
    (COMPLETIONS, {"prompt": []}, "prompt"),
    (COMPLETIONS, {"prompt": [[]]}, "prompt"),
    (COMPLETIONS, {"prompt": 5}, "prompt"),
    (COMPLETIONS, {"n": 0}, "n"),
    (COMPLETIONS, {"stop": [1]}, "stop"),
    (COMPLETIONS, {"suffix": "end"}, "suffix"),
]
both_routes = pytest.mark.parametrize("path", HELLO)


def error_in(reply, *statuses):
    assert reply.status in statuses, reply.text
    assert reply.headers["Content-Type"].startswith("application/json")
    error = conforms(reply.json, schema="ErrorResponse")["error"]
    assert error["message"]
    return error


def hello(path, stream, **fields):
    return {"model": "m", "stream": stream, "max_tokens": 1} | HELLO[path] | fields


@pytest.fixture
async def http(served):
    async with Client(served.url) as client:
        yield client


@both_routes
@pytest.mark.parametrize("data", [b"", b'{"stream": true, "prompt": ', b"[]", b'{"prompt": "\xff"}'])
async def test_malformed_json(http, path, data):
    error_in(await http.post(path, data), 400)


@pytest.mark.parametrize(("path", "fields", "name"), WRONG, ids=[json.dumps(row[1]) for row in WRONG])
async def test_a_wrong_value_is_named(http, stream, path, fields, name):
    assert name in error_in(await http.post(path, hello(path, stream, **fields)), 400)["param"]


@both_routes
async def test_context_overflow(http, stream, path):
    long = {"messages": [{"role": "user", "content": LONG}]} if path == CHAT else {"prompt": LONG}
    assert (
        error_in(await http.post(path, hello(path, stream, **long)), 400)["code"] == "context_length_exceeded"
    )


@both_routes
async def test_an_unknown_model_lists_the_known_ones(proxy, fake, stream, path):
    model = {"upstream": [fake("llama").url]}
    chatshim = await proxy(config={"models": {"alpha": model, "beta": model}})
    error = error_in(await chatshim.post(path, hello(path, stream, model="gamma")), 404)
    assert error["code"] == "model_not_found"
    assert all(name in error["message"] for name in ("alpha", "beta", "gamma"))


@both_routes
async def test_an_upstream_that_never_ran(proxy, stream, path):
    chatshim = await proxy(f"http://127.0.0.1:{free_port()}")
    error_in(await chatshim.post(path, hello(path, stream)), 503)


async def test_an_upstream_that_died(proxy, any_fake, stream):
    chatshim = await proxy(any_fake)
    assert (await chatshim.post(CHAT, hello(CHAT, stream))).status == 200
    any_fake.stop()
    for path in HELLO:
        error_in(await chatshim.post(path, hello(path, stream)), 502, 503)
    with pytest.raises(openai.InternalServerError):
        await chatshim.openai.chat.completions.create(**hello(CHAT, stream))
