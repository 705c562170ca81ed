"""Constrained answers from a real model."""

import asyncio
import enum
import json
import re

import pytest
from pydantic import BaseModel, Field

from tests.parsers.answers import ask, record
from tests.servers.vocabulary import vocabulary

BARE = {"retries": 0, "describe": False}
"""The grammar alone must do the work."""


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Address(BaseModel):
    code: str = Field(pattern=r"^\d{2}[A-Z]$")


class Person(BaseModel):
    address: Address
    colour: Colour
    nickname: str | None = Field(max_length=5)
    age: int = Field(ge=18, le=99)


class Link(BaseModel):
    digit: int = Field(ge=0, le=9)
    rest: "Link | None"


async def test_the_sdk_parses_nested_optional_enum_constrained_and_recursive_models(any_server, proxy):
    sdk = (await proxy(any_server, json=BARE)).openai.chat.completions
    chat = [{"role": "user", "content": "Give a short example."}]
    # The bias makes a recursive document end soon.
    body = {"model": "m", "messages": chat, "temperature": 0, "max_tokens": 150}
    body |= {} if any_server.kind == "tgi" else {"logit_bias": {vocabulary().encode(" null")[0]: 10}}
    replies = await asyncio.gather(*(sdk.parse(response_format=model, **body) for model in (Person, Link)))
    assert [type(reply.choices[0].message.parsed) for reply in replies] == [Person, Link]


@pytest.mark.parametrize("route", ["chat", "completion", "chats-as-chat"])
async def test_each_kind_of_constraint_binds(any_server, proxy, route):
    chatshim = await proxy(any_server, chats_as="chat" if route == "chats-as-chat" else "auto", json=BARE)
    body = {"temperature": 0, "max_tokens": 30, "stop": ["q"]} | (
        {"prompt": "Hi"} if route == "completion" else {}
    )
    kinds = [
        ({"json_schema": record(k={"type": "string", "pattern": r"^q\d\?$"})}, r'\s*{\s*"k": ?"q\d\?"\s*}'),
        ({"guided_regex": r"q\d{2}"}, r"q\d\d"),
        ({"structured_outputs": {"choice": ["qx", "qz"]}}, "q[xz]"),
        ({"grammar": 'root ::= "q" some_rule\nsome_rule ::= [xz]'}, "q[xz]"),
        ({"guided_grammar": 'start: "q" /[xz]/'}, "q[xz]"),
    ]
    answers = await asyncio.gather(*(ask(chatshim, **body, **spelling) for spelling, _ in kinds))
    for answer, (_, pattern) in zip(answers, kinds, strict=True):
        assert answer.finish == "stop" and re.fullmatch(pattern, answer.text), answer


async def test_a_control_token_does_not_hollow_a_string_out(real_server, proxy):
    schema = {"type": "string", "minLength": 10, "maxLength": 10}
    body = {"prompt": "Hi", "json_schema": schema, "logit_bias": {4: 100}, "temperature": 0}
    answer = await ask(await proxy(real_server, json=BARE), **body)
    assert len(json.loads(answer.text)) == 10, answer
