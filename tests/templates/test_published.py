"""Every published template, on every kind of chat. Words like `w1x` mark the texts that must arrive."""

import json
import random
import re
from itertools import count

import pytest

from chatshim.request import Message, Tool, ToolCall
from tests.templates.chats import NOTATION, TIDE, assistant, call, prompt_of, result, system, user
from tests.templates.published import ROWS, oracle, published, published_format

pytestmark = pytest.mark.parametrize("name", ROWS)

WORD = re.compile(r"w\d+x")
AWKWARD = ' é 漢 "q" \\ <b> & {x} \n end'
LONG_ID = "abcDEF123"

NEED_NO_FITTING = [
    [user("w1x")],
    [user(f" w1x{AWKWARD} ")],
    [system("w1x"), user("w2x")],
    [user("w1x"), assistant(f"w2x{AWKWARD}"), user("w3x")],
    [system("w1x"), user("w2x"), assistant("w3x"), user("w4x"), assistant("w5x"), user("w6x")],
    [user("w1x"), user("w2x")],
    [user("w1x"), assistant("w2x"), system("w3x"), user("w4x")],
]

AWKWARD_CHATS = {
    "two-system": [system("w1x"), system("w2x"), user("w3x")],
    "late-system": [system("w1x"), user("w2x"), assistant("w3x"), system("w4x"), user("w5x")],
    "final-system": [user("w1x"), assistant("w2x"), system("w3x")],
    "developer": [Message("developer", "w1x"), user("w2x"), Message("developer", "w3x")],
    "same-role": [user("w1x"), user("w2x"), assistant("w3x"), assistant("w4x"), user("w5x")],
    "assistant-first": [system("w1x"), assistant("w2x"), user("w3x")],
    "assistant-only": [assistant("w1x")],
    "system-only": [system("w1x")],
    "empty": [system(""), user(""), assistant(""), user("w1x")],
    "names": [system("w2x", name="w1x"), user("w4x", name="w3x"), assistant("w6x", name="w5x"), user("w7x")],
    "call": [system("w1x"), user("w2x"), assistant("", call("w3x")), result("w4x")],
    "text-beside": [user("w1x"), assistant("w2x", call("w3x")), result("w4x"), assistant("w5x"), user("w6x")],
    "reasoning-beside": [user("w1x"), assistant("w2x", call("w3x"), reasoning="Hm."), result("w4x")],
    "two-calls": [
        user("w1x"),
        assistant("", call("w2x"), call("w3x", "c2")),
        result("w4x"),
        result("w5x", "c2"),
    ],
    "unanswered": [user("w1x"), assistant("", call("w2x")), user("w3x")],
    "final-call": [user("w1x"), assistant("w2x", call("w3x"))],
    "user-after-result": [user("w1x"), assistant("", call("w2x")), result("w3x"), user("w4x")],
    "orphan": [user("w1x"), assistant("w2x"), result("w3x", "gone"), result("w4x", None)],
    "orphan-only": [result("w1x")],
    "empty-result": [user("w1x"), assistant("", call("w2x")), result(""), assistant("w3x"), user("w4x")],
    **{
        f"arguments {text}": [user("w1x"), assistant("", ToolCall("c1", "tide", text)), result("w3x")]
        for text in ('{"port": "w2x', '["w2x"]', "", "null", '{"items": [{"a": "w2x"}, 1.5, true]}')
    },
}

SCHEMAS = {
    "bare": None,
    "empty": {},
    "no-properties": {"type": "object"},
    "undescribed": {"type": "object", "properties": {"w2x": {"type": "string"}}},
    "untyped": {"type": "object", "properties": {"w2x": {"description": "Anything."}}},
    "nullable": {"type": "object", "properties": {"w2x": {"type": ["string", "null"]}}},
    "any-of": {"type": "object", "properties": {"w2x": {"anyOf": [{"type": "string"}, {"type": "null"}]}}},
    "array": {"type": "object", "properties": {"w2x": {"type": "array", "items": {"type": "integer"}}}},
    "loose-array": {"type": "object", "properties": {"w2x": {"type": "array"}}},
    "nested": {
        "type": "object",
        "properties": {"w2x": {"type": "object", "properties": {"a": {"type": "number"}}}},
    },
    "map": {"type": "object", "properties": {"w2x": {"type": "object", "additionalProperties": True}}},
    "enum": {"type": "object", "properties": {"w2x": {"type": "integer", "enum": [1, 2], "default": 1}}},
    "keywords": {
        "type": "object",
        "properties": {key: {"type": "string"} for key in ("items", "type", "w2x")},
    },
    "boolean": {"type": "object", "properties": {"anything": True}},
    "null-description": {"type": "object", "properties": {"w2x": {"type": "string", "description": None}}},
    "reference": {
        "type": "object",
        "properties": {"w2x": {"$ref": "#/$defs/Port"}},
        "$defs": {"Port": {"type": "string"}},
    },
}

# By the start of a template's name; the longest match counts. The rest end a turn with their EOS.
END_OF_TURN = {
    "alpaca": ("</s>", "\n### Instruction:"),
    "apriel": ("<|end|>",),
    "cohere": ("<|END_OF_TURN_TOKEN|>",),
    "functionary-v3.1": ("<|eot_id|>", "<|eom_id|>"),
    "gemma": ("<end_of_turn>",),
    "gemma-4": ("<turn|>", "<|tool_response>"),
    "gigachat": ("<|message_sep|>",),
    "glm": ("<|user|>", "<|observation|>"),
    "gpt-oss": ("<|return|>", "<|call|>"),
    "jamba": ("<|eom|>",),
    "kimi": ("<|im_end|>",),
    "openchat": ("<|end_of_turn|>", "\nGPT4 Correct User:"),
    "phi-3": ("<|end|>",),
    "phi-4-mini": ("<|end|>",),
    "solar": ("<|end|><|begin|>user<|content|>", "<|calls|>"),
    "step": ("<|im_end|>",),
    "vicuna": ("</s>", "\nUSER:"),
}


def as_dicts(messages):
    return [{"role": message.role, "content": message.content} for message in messages]


def words(messages):
    return WORD.findall(repr([(each.name, each.content, each.tool_calls) for each in messages]))


def assert_arrives(messages, prompt):
    assert set(words(messages)) <= set(WORD.findall(prompt)), messages
    # Some templates move the leading system turn on purpose.
    first = next((at for at, each in enumerate(messages) if each.role not in ("system", "developer")), 0)
    places = [prompt.index(word) for each in messages[first:] for word in WORD.findall(each.content)]
    assert places == sorted(places)


@pytest.mark.parametrize("tools", [[], [TIDE]], ids=["plain", "tools"])
def test_chats_that_need_no_fitting_render_as_in_transformers(name, tools):
    chat_format = published_format(name)
    listed = [{"type": "function", "function": tool.function} for tool in tools] or None
    for messages in NEED_NO_FITTING:
        expected = oracle(published(name), as_dicts(messages), tools=listed, add_generation_prompt=True)
        is_whole = expected and list(dict.fromkeys(WORD.findall(expected))) == words(messages)
        fitted = chat_format.fit(messages, tools, NOTATION)
        if (
            is_whole
            and (chat_format.lists_tools or not tools)
            and not any(m.role == "system" for m in messages[1:])
        ):
            assert fitted.changes == []
        if expected and not fitted.changes:
            assert chat_format.render(fitted) == expected


def test_fitted_tool_chats_render_as_in_transformers(name):
    chat_format, template = published_format(name), published(name)
    for messages in AWKWARD_CHATS.values():
        fitted = chat_format.fit(messages, [TIDE], NOTATION)
        options = {"tools": fitted.tools, "add_generation_prompt": False}
        if expected := oracle(template, fitted.messages, **options, **fitted.variables):
            assert template.render(fitted.messages, **options, variables=fitted.variables) == expected


@pytest.mark.parametrize("tools", [[], [TIDE]], ids=["plain", "tools"])
def test_nothing_is_lost_garbled_or_refused(name, tools):
    chat_format = published_format(name)
    usual = prompt_of(chat_format, [user("w1x")], tools)
    for messages in AWKWARD_CHATS.values():
        prompt = prompt_of(chat_format, messages, tools)
        assert_arrives(messages, prompt)
        assert prompt.count("None") <= usual.count("None")
        assert "'text'" not in prompt
        assert not re.search(r"""\\"port\\": \\"w\d+x\\"|'port': 'w""", prompt)
        assert not tools or "The next high tide." in prompt


def test_any_tool_reaches_the_prompt(name):
    for kind, schema in SCHEMAS.items():
        tool = Tool({"name": "w1x"} if schema is None else {"name": "w1x", "parameters": schema})
        prompt = prompt_of(published_format(name), [user("Hello.")], [tool])
        assert set(WORD.findall(json.dumps(tool.function))) <= set(WORD.findall(prompt)), kind


def random_chat(rng):
    marks = (f"w{number}x" for number in count())
    messages, waiting = [], []
    for _ in range(rng.randint(1, 9)):
        role = rng.choice(["system", "developer", *["user", "assistant", "call", "tool"] * 3])
        name = next(marks) if rng.random() < 0.1 else None
        text = next(marks) if rng.random() < 0.85 else ""
        if waiting and rng.random() < 0.8:
            messages.append(result(text, waiting.pop(0)))
        elif role == "call":
            waiting = [
                rng.choice(["c1", "c2", LONG_ID, f"call_{rng.random()}"]) for _ in range(rng.randint(1, 3))
            ]
            messages.append(assistant(rng.choice(["", text]), *(call(next(marks), id) for id in waiting)))
        else:
            messages.append(result(text, "gone") if role == "tool" else Message(role, text, name=name))
    return messages


def test_random_chats_arrive_in_order_and_keep_their_prefix(name):
    chat_format, rng = published_format(name), random.Random(name)
    for _ in range(100):
        messages, tools = random_chat(rng), rng.choice([[], [TIDE]])
        assert_arrives(messages, prompt_of(chat_format, messages, tools))

        before = chat_format.fit(messages[:-1], tools, NOTATION)
        after = chat_format.fit(messages, tools, NOTATION)
        rules = {change.rule for change in before.changes + after.changes}
        moves_turns = (name == "mistral-nemo" and "fold-system" in rules) or (
            name == "gpt-oss" and "split-calls" in rules
        )
        if any(each.role == "user" for each in messages[:-1]) and not moves_turns:
            assert before.messages[:-1] == after.messages[: len(before.messages) - 1]


def test_the_end_of_a_turn_is_known(name):
    known = max((start for start in END_OF_TURN if name.startswith(start)), key=len, default=None)
    expected = ("<|user|>",) if name == "glm-4" else END_OF_TURN.get(known, (published(name).eos_token,))
    assert published_format(name).end_of_turn == expected


@pytest.mark.parametrize("prefill", ["w3x is ", "w3x:\n", "<think>\nw3x", "<think>w3x</think>It"])
def test_a_prefill_ends_the_prompt(name, prefill):
    for variables in ({}, {"enable_thinking": True, "thinking": True}):
        messages = [system("w1x"), user("w2x"), assistant(prefill)]
        prompt = prompt_of(published_format(name), messages, continue_final=True, variables=variables)
        assert_arrives(messages, prompt)
        assert prompt.endswith(prefill)
        assert prompt.partition("w2x")[2].count("<think>") <= 1


def test_an_empty_prefill_gives_the_generation_prompt(name):
    chat_format = published_format(name)
    prompt = prompt_of(chat_format, [user("w1x"), assistant("")], continue_final=True)
    assert prompt == prompt_of(chat_format, [user("w1x")])


def test_a_prefill_renders_as_in_transformers(name):
    messages = [user("w1x"), assistant("w2x is")]
    expected = oracle(published(name), as_dicts(messages), continue_final_message=True)
    prompt = prompt_of(published_format(name), messages, continue_final=True)
    assert prompt == expected or (expected is None and prompt.endswith("w2x is"))


def test_a_closed_final_turn_is_not_continued(name):
    assert not prompt_of(published_format(name), [user("w1x"), assistant("w2x")]).rstrip().endswith("w2x")


def test_a_rendered_prompt_is_read_back(name):
    chat_format, bos = published_format(name), published(name).bos_token
    history = [user("w1x\n\nmore"), assistant("w2x"), user("w3x")]
    for messages in (history[:1], history, [system("w0x"), *history], [*history, assistant("w4x is ")]):
        prompt = prompt_of(chat_format, messages, continue_final=messages[-1].role == "assistant")
        for text in (prompt, prompt.removeprefix(bos)):
            read = chat_format.read_back(text)
            assert read is not None
            assert prompt_of(chat_format, read, continue_final=read[-1].role == "assistant") == prompt
            assert read == messages or messages[0].role == "system"
    assert chat_format.read_back("Which is larger, 7 or 9?") is None


def test_markers_cover_what_parts_the_turns(name):
    chat_format = published_format(name)
    prompt = prompt_of(chat_format, AWKWARD_CHATS["text-beside"], [TIDE])
    for marker in sorted(chat_format.markers, key=len, reverse=True):
        prompt = prompt.replace(marker, " ")
    assert not re.search(r"<[|｜]|[|｜]>|\[/?INST|~[b\[]|<seed:|_of_turn>", prompt)
