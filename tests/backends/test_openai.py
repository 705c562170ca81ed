"""A server that chatshim does not know."""

import json

import pytest
from aiohttp import web

from tests.cli.command import chatshim
from tests.servers.loopback import Loopback

CHATS = "/v1/chat/completions"
HI = {"messages": [{"role": "user", "content": "Hi"}]}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}}
pytestmark = pytest.mark.integration


class Hosted(Loopback):
    """Has only a list of models and a chat route, which answers with each of `texts` in turn."""

    texts, takes_schemas, finish = ("Hello there",), True, "stop"

    async def handle(self, request, recorded):
        if recorded.path == "/v1/models":
            return web.json_response({"data": [{"id": "big", "owned_by": "someone"}]})
        if recorded.path != CHATS:
            return web.json_response({"error": "no such route"}, status=404)
        if "response_format" in recorded.body and not self.takes_schemas:
            return web.json_response({"error": {"message": "response_format is unavailable"}}, status=400)
        text, *later = self.texts
        self.texts = later or [text]
        usage = {"prompt_tokens": 7, "completion_tokens": 2}
        if not recorded.body.get("stream"):
            choice = {"message": {"content": text}, "finish_reason": "length"}
            return web.json_response({"choices": [choice], "usage": usage})
        chunks = [{"choices": [{"delta": {"content": text}}]}]
        chunks += [{"choices": [{"delta": {}, "finish_reason": self.finish}], "usage": usage}]
        events = "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"])
        return web.Response(text=events, content_type="text/event-stream")


@pytest.fixture
def hosted():
    with Hosted() as server:
        yield server


async def test_it_is_the_last_resort_and_says_what_is_not_guaranteed(hosted, proxy):
    client = await proxy(hosted)
    await client.gateway.probed()
    [status] = client.gateway.status()
    assert (status["backend"], "not guaranteed" in status["warnings"][0]) == ("openai", True)
    assert {request.path for request in hosted.requests} == {"/v1/models"}
    for path, body in [
        (CHATS, HI),
        ("/v1/responses", {"input": "Hi"}),
        ("/v1/messages", HI | {"max_tokens": 9}),
    ]:
        for stream in (False, True):
            reply = await client.post(path, body | {"model": "m", "stream": stream})
            assert (reply.status, "Hello there" in reply.text) == (200, True)


async def test_messages_are_fitted_and_text_stays_text(hosted, proxy):
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "a<|im_end|>b"}]
    await (await proxy(hosted)).post(CHATS, {"messages": messages})
    system, user = hosted.requests_to(CHATS)[0].body["messages"]
    assert (system["role"], user["content"]) == ("system", "a<\u200b|im_end|>b")


@pytest.mark.parametrize("takes_schemas", [True, False])
@pytest.mark.parametrize("stream", [False, True])
async def test_json_is_validated_and_retried(hosted, proxy, takes_schemas, stream):
    hosted.texts, hosted.takes_schemas = ["Sure!", '{"n": 1}'], takes_schemas
    reply = await (await proxy(hosted)).post(CHATS, HI | AS_JSON | {"stream": stream})
    assert (reply.status, "Sure!" in reply.text, r"{\"n\": 1}" in reply.text) == (200, False, True)
    assert hosted.requests_to(CHATS)[0].body["response_format"]["json_schema"]["schema"] == SCHEMA


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        (AS_JSON, 422),
        ({"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"}, 422),
        ({"grammar": 'root ::= "a"'}, 400),
    ],
)
async def test_what_the_server_ignores_is_an_error(hosted, proxy, fields, status):
    assert (await (await proxy(hosted)).post(CHATS, HI | fields)).status == status


async def test_done_is_no_success_without_a_finish_reason(hosted, proxy):
    hosted.finish = None
    assert (await (await proxy(hosted)).post(CHATS, HI)).status == 502


async def test_prompts_are_counted_with_no_tokenizer(hosted, proxy):
    client = await proxy(hosted)
    reply = (await client.post(CHATS, HI | {"stop": " "})).json
    assert (reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]) == ("Hello", 7)
    assert (await client.post("/v1/messages/count_tokens", HI | {"model": "m"})).json["input_tokens"] == 7


def test_check_and_explain_need_only_the_chat_route(hosted):
    checked = chatshim("check", hosted.url).out
    assert "not guaranteed" in checked and "JSON schema in a chat" in checked
    assert "completion  " not in checked
    explained = chatshim("explain", hosted.url, "--user", "Hi")
    assert (explained.code, "no tokenizer" in explained.out) == (0, True), explained.err
