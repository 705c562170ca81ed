"""A real model, held to each mechanism's grammar, writes calls that are read as valid."""

import aiohttp
import pytest

from chatshim.grammar import Grammar, compile_schema
from chatshim.request import Message
from tests.parsers.replies import CHATML, chat_of, named, read, tool

STOPS = {"type": "array", "items": {"enum": ["Cork", "Hull"]}, "maxItems": 2}
TIDE = tool("tide", ["port", "stops"], port={"type": "string", "maxLength": 12}, stops=STOPS)


@pytest.mark.parametrize("real_server", ["llama", "vllm"], indirect=True)
@pytest.mark.parametrize("family", ["generic", "deepseek-v3.1", "qwen-coder", "lfm", "gemma", "harmony"])
async def test_a_forced_call_is_valid(real_server, family):
    form, chat = named(family), chat_of(CHATML)
    node, _ = form.answer_grammar([TIDE], required=True, parallel=False, answer=None, extra_keys=False)
    grammar = Grammar(node).gbnf
    body = {
        "prompt": chat.render(chat.fit([Message("user", "Tide at Brest?")], [TIDE], form.notation)),
        "max_tokens": 200,
        "temperature": 0,
        **(
            {"structured_outputs": {"grammar": grammar}}
            if real_server.kind == "vllm"
            else {"grammar": grammar}
        ),
    }
    async with aiohttp.request("POST", f"{real_server.url}/v1/completions", json=body) as response:
        (choice,) = (await response.json())["choices"]
    reply = read(form, choice["text"], "closed", [TIDE])
    ((name, arguments),) = reply.raw_calls
    assert (name, reply.text, choice["finish_reason"]) == ("tide", "", "stop")
    assert compile_schema(TIDE.parameters).find_error(arguments) is None
