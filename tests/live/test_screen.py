"""Requests that kill llama.cpp when they are sent to it directly."""

import pytest

from tests.parsers.answers import as_format, as_tool, record
from tests.servers.llama import CURRENT, OLD, llama_server
from tests.servers.proxy import Client

EMPTY = record(n={"type": "integer", "minimum": 5, "maximum": 1})
TRUNCATED = record(n={"type": "integer", "exclusiveMinimum": -1.5, "exclusiveMaximum": 0.6})
ZOD = record(n={"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991})
GROUP = record(s={"type": "string", "pattern": "^(?:a|b)$"})
AHEAD = record(s={"type": "string", "pattern": "^(?=a)a$"})
SHORT = 'root ::= "a"'
END_TOKENS = range(17)

GRAMMARS = [
    {"json_schema": EMPTY},
    {"json_schema": GROUP},
    {"json_schema": AHEAD},
    {"grammar": '%llguidance {}\nstart: "a"'},
    {"grammar": SHORT, "ignore_eos": True},
    {"json_schema": {"const": 1}, "ignore_eos": True},
    {"grammar": SHORT, "logit_bias": [[token, False] for token in END_TOKENS]},
    {"grammar": SHORT, "logit_bias": {str(token): False for token in END_TOKENS}},
    {"grammar": SHORT, "grammar_lazy": True, "grammar_triggers": [{"type": 2, "value": "."}]},
]
SCHEMAS = [EMPTY, TRUNCATED, ZOD, GROUP, AHEAD]
TOOL_TEMPLATE = (
    "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def requests():
    for fields in GRAMMARS:
        yield "/v1/chat/completions", CHAT | fields
        yield "/v1/completions", {"prompt": "Hi"} | fields
        yield "/completion", {"prompt": "Hi"} | fields
        yield "/infill", {"input_prefix": "a", "input_suffix": "b"} | fields
        yield "/api/chat", CHAT | fields
    for schema in SCHEMAS:
        for fields in (
            {"response_format": as_format(schema)},
            {"tools": [as_tool("f", schema, description="F")]},
        ):
            for path in ("/v1/chat/completions", "/api/chat", "/apply-template"):
                yield path, CHAT | fields
        yield "/v1/messages", CHAT | {"tools": [{"name": "f", "input_schema": schema}]}


@pytest.mark.parametrize(
    "build", [pytest.param(CURRENT, marks=pytest.mark.llama), pytest.param(OLD, marks=pytest.mark.llama_old)]
)
async def test_the_server_outlives_them_on_every_route(proxy, stack, build):
    # A server of its own, which other tests will not miss, and whose chat route reads tools.
    with llama_server(build, template=TOOL_TEMPLATE, context=512, slots=1) as server:
        direct = await stack.enter_async_context(Client(server.url))
        for chats_as in ("completion", "chat"):
            chatshim = await proxy(server, chats_as=chats_as, json={"describe": False})
            for path, body in requests():
                if chats_as == "chat" and path != "/v1/chat/completions":
                    continue
                reply = await chatshim.post(path, body | {"max_tokens": 3, "n_predict": 3})
                assert (await direct.get("/health")).status == 200, (path, body)
                assert reply.status in (200, 400, 404, 501), (path, body, reply.text)
