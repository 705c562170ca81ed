"""On every published template, a cut prompt is the text as typed, with no control token more."""

import asyncio
import json
import random

import pytest

from chatshim import policy
from chatshim.request import Message, Request, Tool, ToolCall
from tests.policy.local_model import LocalModel
from tests.templates.published import ROWS, published, published_format

pytestmark = pytest.mark.sweep

CHATS = 6
INERT = "zqzq"
"""Spoils a marker, which gives the chat that a template sees no marker in."""
TOKENIZERS = [{}, {"spaced": True}, {"spaced": True, "swallows_space": True}]


def random_request(seed, markers, reply_markers, spoiler):
    draw = random.Random(seed)

    def text(pool=markers):
        words = []
        for _ in range(draw.randint(1, 4)):
            marker = draw.choice(pool)
            at = draw.randrange(1, len(marker))
            whole, start = marker[0] + spoiler + marker[1:], marker[0] + spoiler + marker[1:at]
            words.append(draw.choice([whole, whole, whole, start, marker[at:], "tide", "é\n0", " a "]))
        return "".join(words) + draw.choice(["", "."])

    history = [marker for marker in markers if marker not in reply_markers]
    parameters = {"type": "object", "properties": {"port": {"type": "string", "description": text()}}}
    tools = [Tool({"name": "tide", "description": text(), "parameters": parameters})] * draw.randint(0, 1)
    messages = [Message("system", text())] * draw.randint(0, 1)
    for number in range(draw.randint(0, 2)):
        messages.append(Message("user", text(), name=draw.choice([None, None, text()])))
        if tools:
            arguments = json.dumps({"port": text()}, ensure_ascii=draw.random() < 0.5)
            call = ToolCall(f"call0000{number}", "tide", arguments)
            messages += [
                Message("assistant", tool_calls=(call,)),
                Message("tool", text(), tool_call_id=call.id),
            ]
        messages.append(Message("assistant", text(history), reasoning=draw.choice([None, text()])))
    messages += [Message("user", text()) for _ in range(draw.randint(1, 2))]
    messages += [Message("assistant", text(history))] * (draw.random() < 0.3)
    return Request(messages=messages, tools=tools)


@pytest.mark.parametrize("name", ROWS)
def test_a_cut_prompt_decodes_to_the_text_as_typed(name):
    template = published(name)
    # Real vocabularies have no marker inside another, nor one with white space.
    found = [marker for marker in (*published_format(name).markers, "<s>", "</s>") if " " not in marker]
    markers = sorted({one for one in found if not any(one in other != one for other in found)})
    models = [LocalModel(template, markers, **options) for options in TOKENIZERS]
    profile = models[0].profile(tool_format="hermes")
    reply_markers = profile.templating.reply.markers

    def prompt(seed, spoiler):
        return policy.plan(random_request(seed, markers, reply_markers, spoiler), profile)[0].prompt

    async def check(model, cut, inert):
        ids, expected = [*await model.ids(cut)], await model.tokenize(inert.text)
        special = model.model_info.special_tokens.values()
        assert [id for id in ids if id in special] == [id for id in expected if id in special]
        decoded, typed = (model.tokenizer.decode(one, skip_special_tokens=False) for one in (ids, expected))
        assert decoded == typed.replace(INERT, "")

    async def check_all():
        prompts = [(prompt(f"{name}{seed}", ""), prompt(f"{name}{seed}", INERT)) for seed in range(CHATS)]
        assert any(len(cut.pieces) > 1 for cut, _ in prompts)
        for model in models:
            for cut, inert in prompts:
                await check(model, cut, inert)

    asyncio.run(check_all())
