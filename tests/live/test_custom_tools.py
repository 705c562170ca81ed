"""A real server holds a custom tool's input to its grammar."""

import re

import pytest

from tests.policy.prompting import CHAT, succeed, user

LARK = 'start: "GO" LF stop~1..2\nstop: "- " /[a-z"]{1,6}/ LF\n%import common.LF'
PATTERN = r'GO\n(- [a-z"]{1,6}\n){1,2}'


@pytest.mark.parametrize("any_server", ["llama", "vllm"], indirect=True)
@pytest.mark.parametrize(
    ("tool_format", "syntax", "definition"),
    [("generic", "lark", LARK), ("qwen-coder", "regex", PATTERN)],
    ids=["json", "tags"],
)
async def test_the_input_fits_the_grammar(any_server, proxy, tool_format, syntax, definition):
    form = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    choice = {"type": "custom", "custom": {"name": "route"}}
    body = {
        "messages": [user("Plan a route.")],
        "tools": [{"type": "custom", "custom": {"name": "route", "format": form}}],
        "tool_choice": choice,
        "temperature": 0,
        "max_tokens": 150,
    }
    reply = await succeed(await proxy(any_server, tool_format=tool_format), CHAT, body)
    (call,) = reply.json["choices"][0]["message"]["tool_calls"]
    assert re.fullmatch(PATTERN, call["custom"]["input"])
