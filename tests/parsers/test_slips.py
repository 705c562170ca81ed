"""Calls that are nearly right. Each is read as it was meant, or reported as unreadable; never misread."""

import json
import random
import re

import pytest

from chatshim.events import Reasoning, Text
from chatshim.parsers import TOOL_FORMATS
from chatshim.request import Tool, ToolCall
from tests.parsers.replies import INTEGER, STRING, TOOLS, named, read, read_pieces, tool
from tests.parsers.test_any_cut import random_cuts

CORK, NOW = ("tide", {"port": "Cork"}), ("now", {})
BOTH = ("tide", {"port": "Cork", "days": 2})
ARGS = '{"port": "Cork"}'
JSON = f'{{"name": "tide", "arguments": {ARGS}}}'
PORT, DAYS = "<parameter=port>\nCork\n</parameter>\n", "<parameter=days>\n2\n</parameter>\n"
QWEN = f"<tool_call>\n<function=tide>\n{PORT}{DAYS}</function>\n</tool_call>"
GLM = (
    "<tool_call>tide<arg_key>port</arg_key><arg_value>Cork</arg_value>"
    "<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>"
)
GEMMA = '<|tool_call>call:tide{port:<|"|>Cork<|"|>,days:2}<tool_call|>'
HARMONY = f"<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGS}"


def written(family, *calls):
    made = [ToolCall(f"call0000{i}", name, json.dumps(args)) for i, (name, args) in enumerate(calls)]
    return named(family).notation.write_calls(made)


@pytest.mark.parametrize(
    ("family", "text", "right", "wrong"),
    [
        *(
            ("qwen-coder", QWEN, *slip)
            for slip in [
                *(("</parameter>", closer) for closer in ("</parameter/>", "</paramter>", "</parameter", "")),
                *(
                    ("</parameter>", closer)
                    for closer in ("</parameters>", "</arg_value>", "</parameter>" * 2)
                ),
                *(("</parameter>", closer) for closer in ("</param>", "</ parameter>", "<parameter>")),
                ("</parameter>", "</parameter>>"),
                ("</parameter>", "<</parameter>"),
                ("<parameter=port>", "<parameter=port>>"),
                ("Cork\n</parameter>", "Cork\n</port>"),
                ("</function>", "<function>"),
                ("<parameter=days>", '<parameter name="days">'),
                ("<parameter=days>", '<parameter="days">'),
                ("<parameter=days>", "<param=days>"),
                ("<parameter=days>", "<parameter=days"),
                ("<parameter=days>", "parameter=days>"),
                ("<parameter=days>", "<parameter=days>\n<parameter=days>"),
                (DAYS, "<days>2</days>\n"),
                ("<function=tide>", '<function name="tide">'),
                ("<function=tide>", "<function=functions.tide>"),
                ("<function=tide>", "<function=tide"),
                ("<function=tide>", "function=tide>"),
                ("<function=tide>", "<parameter=tide>"),
                ("<function=tide>", "<function>tide</function>"),
                ("<function=tide>", "<tide>"),
                ("<function=tide>", "tide"),
                ("</function>", "</function>\n</function_invocation>"),
                ("</function>", ""),
                ("</function>\n</tool_call>", ""),
                ("</tool_call>", "<tool_call>"),
                ("<tool_call>", "<toolcall>"),
                *(("tool_call", name) for name in ("tool call", "Tool Call", r"tool\_call")),
                (QWEN, f"```xml\n{QWEN}\n```"),
            ]
        ),
        *(
            ("glm", GLM, *slip)
            for slip in [
                *((tag, "") for tag in ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")),
                *((tag, tag * 2) for tag in ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")),
                ("<tool_call>", ""),
                ("tide<arg_key>", "tide "),
                ("tide<arg_key>", "tide<tool_call>"),
                ("tide<arg_key>", "tide\narg_key>"),
                ("tide", "tide</arg_value>"),
                ("arg_", "arg "),
            ]
        ),
        ("gemma", GEMMA, "call:", "call:functions."),
        ("gemma", GEMMA, "call:", "call:default_api:"),
        ("gemma", GEMMA, "call:", ""),
        ("gemma", GEMMA, "<|tool_call>", ""),
        ("gemma", GEMMA, ':<|"|>', ":"),
        ("gemma", GEMMA, '<|"|>', '"'),
        ("gemma", GEMMA, "<tool_call|>", "<tool_call|><|tool_call"),
        ("deepseek-v4", written("deepseek-v4", BOTH), "｜DSML｜", "｜｜DSML｜｜"),
        ("deepseek-v4", written("deepseek-v4", BOTH), "｜DSML｜", ""),
        ("kimi", written("kimi", BOTH), "<|tool_call_argument_begin|>", ""),
        ("kimi", written("kimi", BOTH), "functions.tide:0", "tide"),
    ],
)
def test_a_damaged_tag_is_forgiven(family, text, right, wrong):
    assert right in text
    reply = read(named(family), text.replace(right, wrong))
    assert (reply.calls, reply.text, reply.unreadable) == ([BOTH], "", "")


@pytest.mark.parametrize("family", ["hermes", "qwen-coder", "glm", "gemma", "llama", "mistral", "harmony"])
@pytest.mark.parametrize("before", ["", "One moment."])
@pytest.mark.parametrize(
    "text",
    [
        JSON,
        f"[{JSON}]",
        f"```json\n{JSON}\n```",
        f"```\n[{JSON}]\n```\n",
        *(f"<{tag}>\n{JSON}\n</{tag}>" for tag in ("tool_response", "tools", "function_call", "xml")),
        f"<tool call>\n{JSON}\n</tool call>",
        f'{{"tool_calls": [{{"type": "function", "function": {JSON}}}]}}',
        f'{{"function_call": {JSON}}}',
        *(f'{{"tool": "tide", "{key}": {ARGS}}}' for key in ("tool_input", "tool_args")),
        f"[TOOL_REQUEST]{JSON}[END_TOOL_REQUEST]",
        f"<tool_call><name>tide</name><arguments>{ARGS}</arguments></tool_call>",
        '<tool_call>tide(port="Cork")</tool_call>',
        f"<tool_call>tide({ARGS})</tool_call>",
        f'<tool_call>{{name: "mcp__sea__tide", arguments: {ARGS}}}</tool_call>',
    ],
)
def test_any_wrapper_will_do(family, before, text):
    reply = read(named(family), f"{before}\n\n{text}".lstrip())
    assert (reply.calls, reply.text, reply.unreadable) == ([CORK], before, "")


@pytest.mark.parametrize(
    "other", [f for f in TOOL_FORMATS if f not in ("harmony", "firefunction", "command-r")]
)
@pytest.mark.parametrize("family", ["hermes", "qwen-coder", "gemma"])
def test_another_familys_syntax_is_read(family, other):
    reply = read(named(family), written(other, BOTH))
    assert (reply.calls, reply.text, reply.unreadable) == ([BOTH], "", "")


@pytest.mark.parametrize("family", [f for f in TOOL_FORMATS if named(f).output_syntax.calls.syntax.triggers])
@pytest.mark.parametrize("call", [("Timetable", {"port": "Cork"}), ("tides", {}), ("low_tide", {})])
def test_a_call_of_a_tool_that_was_not_offered_is_passed_on(family, call):
    reply = read(named(family), written(family, call))
    assert (reply.calls, reply.text, reply.unreadable) == ([call], "", "")


@pytest.mark.parametrize(
    "text",
    [
        HARMONY.replace("tide", "tide<|channel|>commentary"),
        HARMONY.replace("<|message|>", ""),
        HARMONY.replace("to=", ""),
        HARMONY.replace("functions.", ""),
        HARMONY.replace("commentary", "commentary to=assistant<|channel|>commentary?"),
        f"<|channel|>commentary<|message|>{JSON}",
    ],
)
def test_a_damaged_harmony_header_is_forgiven(text):
    reply = read(named("harmony"), text)
    assert (reply.calls, reply.text, reply.unreadable) == ([CORK], "", "")


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("hermes", "<tool_call>"),
        ("hermes", "<tool_call>\nLook up the tide.\n</tool_call>"),
        ("hermes", f"<tool_call>{ARGS}</tool_call>"),
        ("hermes", '<tool_call>{"name": "tide", "port": "Cork"}</tool_call>'),
        ("hermes", '<tool_call>{"name": "tide", "arguments": {"port": "say "hi" now"}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "tide", "arguments": {"port": "Cork}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "tide", "arguments": {"port": "Cork"}, "days": 2}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "plan", "arguments": {"route": {"a": 1, "night": true}}</tool_call>'),
        ("mistral", '[TOOL_CALLS]tide[ARGS]{"port": "Cork"}, "days": 2}'),
        ("qwen-coder", QWEN.replace("<parameter=days>", "")),
        ("qwen-coder", QWEN.replace("<function=tide>", "")),
        ("qwen-coder", QWEN.replace("</parameter>", "</div>")),
        ("qwen-coder", QWEN.replace("Cork\n</parameter>\n<parameter=days>", "Cork\n<parameter=weeks>")),
        ("qwen-coder", QWEN.partition("rk")[0]),
        ("glm", "<tool_call>tide Cork</tool_call>"),
        ("gemma", GEMMA.replace('Cork<|"|>', "Cork")),
        ("harmony", HARMONY.replace("to=functions.tide", "")),
        ("harmony", HARMONY.replace(ARGS, "Cork")),
    ],
)
def test_an_uncertain_call_is_reported_and_is_no_content(family, text):
    reply = read(named(family), "Wait.\n" + text)
    assert (reply.text.strip(), reply.unreadable) == ("Wait.", text)


@pytest.mark.parametrize("family", ["qwen-coder", "seed", "glm", "minimax", "deepseek-v4", "hermes"])
@pytest.mark.parametrize(
    "content",
    [
        "Calls look so:\nCALL\nand end there.",
        "CALL",
        "CALL\nCALL\n",
        "End with\nCLOSERS\nand stop.",
        "<html><port>1</port><days>2</days></html>",
        '<parameters>\n<parameter name="a">1</parameter>\n</parameters>',
        "Use <arg_value> or <parameter=k>, <param> and </param>",
        ">\nquoted\n<",
        "a\n<</parameter> b",
        "a </parameter> b </arg_value> c </think> d <tool_call>",
    ],
)
def test_a_value_that_holds_markup_stays_whole(family, content):
    call = written(family, BOTH)
    content = content.replace("CALL", call).replace("CLOSERS", call.rpartition("2")[2].strip())
    for calls in ([("tide", {"port": content, "days": 2}), NOW], [("tide", {"days": 2, "port": content})]):
        reply = read(named(family), written(family, *calls))
        assert (reply.calls, reply.text, reply.unreadable) == (calls, "", "")


@pytest.mark.parametrize("family", ["qwen-coder", "hermes", "glm", "minimax", "kimi", "gemma", "mistral"])
def test_a_call_in_the_reasoning_counts_only_if_the_turn_ends_with_it(family):
    form, call, draft = named(family), written(family, BOTH), written(family, CORK)
    for text, reasoning, calls, answer in [
        (f"Hm.\n\n{call}", "Hm.", [BOTH], ""),
        (f"Hm.\n\n{JSON}", "Hm.", [CORK], ""),
        (f"Hm.\n\n{json.dumps(json.loads(JSON), indent=2)}", "Hm.", [CORK], ""),
        (f"Hm.\n\n{ARGS}", f"Hm.\n\n{ARGS}", [], ""),
        (f"Hm.\n\n{call}\n</think>\n", "Hm.", [BOTH], ""),
        (f"Hm. {draft} No, longer.\n{call}", f"Hm. {draft} No, longer.", [BOTH], ""),
        (f"Hm. {draft}\n</think>\n{call}", f"Hm. {draft}", [BOTH], ""),
        (f"Hm. {draft}\n</think>\nNoon.", f"Hm. {draft}", [], "Noon."),
        (f"Hm. {draft} No.", f"Hm. {draft} No.", [], ""),
    ]:
        reply = read(form, text, "open")
        assert (reply.reasoning, reply.calls, reply.text, reply.unreadable) == (reasoning, calls, answer, "")
    assert not read(form, f"Hm.\n{call}", "open", cut=True).calls
    assert read(form, "Hm.\n" + call.partition("rk")[0], "open").unreadable


@pytest.mark.parametrize(
    ("rest", "calls", "answer"),
    [
        ("", [CORK], ""),
        ("<|end|>", [CORK], ""),
        (" No.", [], ""),
        ("<|end|><|start|>assistant<|channel|>final<|message|>Noon.", [], "Noon."),
        ("<|end|><|start|>assistant<|channel|>commentary to=functions.now<|message|>{}", [NOW], ""),
        ("<|channel|>commentary to=functions.now<|message|>{}", [NOW], ""),
    ],
)
def test_a_call_in_harmonys_analysis_counts_only_if_the_turn_ends_with_it(rest, calls, answer):
    reply = read(named("harmony"), f"<|channel|>analysis<|message|>Hm.\n{JSON}{rest}")
    assert (reply.calls, reply.text, reply.unreadable) == (calls, answer, "")
    assert (JSON in reply.reasoning) == (calls != [CORK])


@pytest.mark.parametrize("prose", ["See <br>", "Step one [done]", 'It starts f({"a', "```py\nx = 1\n```"])
def test_prose_that_ends_like_the_start_of_a_call_is_kept(prose):
    reply = read(named("qwen-coder"), f"{prose}\n{QWEN}")
    assert (reply.text, reply.calls) == (prose, [BOTH])


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_prose_is_not_held_back(family):
    form = named(family)
    prose = 'If a < b, see [1] or <b>this</b>:\n```json\n{"a": 1}\n```\n{x} and `<tool_call>` are fine.'
    reader = form.parser("closed", TOOLS)
    assert "".join(event.text for char in prose for event in reader.feed(char)) == prose


def test_what_follows_a_draft_is_not_held_back():
    reader = named("qwen-coder").parser("open", TOOLS)
    assert reader.feed(f"{QWEN} No.</think>Noon.") == [Reasoning(f"{QWEN} No."), Text("Noon.")]


def tagged_union(kind):
    return {"properties": {"zip": kind, "country": {"const": kind["type"]}}, "required": ["country", "zip"]}


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({"anyOf": [tagged_union(INTEGER), tagged_union(STRING)]}, {"country": "string", "zip": "12345"}),
        ({"oneOf": [tagged_union(INTEGER), tagged_union(STRING)]}, {"zip": "12345", "country": "string"}),
        ({"anyOf": [tagged_union(STRING), tagged_union(INTEGER)]}, {"zip": 12345, "country": "integer"}),
        ({"properties": {"zip": {"allOf": [{"type": ["string", "integer"]}, STRING]}}}, {"zip": "12345"}),
        (
            {"properties": {"zip": {"$ref": "#z"}}, "$defs": {"a": {"$anchor": "z"} | STRING}},
            {"zip": "12345"},
        ),
        ({"properties": {"zip": {"type": ["string", "integer"], "maximum": 9}}}, {"zip": "12345"}),
        ({"properties": {"zip": {"not": {"type": "number"}}}}, {"zip": "12345"}),
        ({"type": "dict", "properties": {"zip": STRING | {"required": True}}}, {"zip": "12345"}),
    ],
)
def test_a_raw_value_gets_the_type_that_makes_the_call_valid(parameters, arguments):
    tools = [Tool({"name": "f", "parameters": parameters})]
    ((_, read_back),) = read(named("qwen-coder"), written("qwen-coder", ("f", arguments)), tools=tools).calls
    assert list(read_back.items()) == list(arguments.items())


MARKUP = re.compile(r"""<\|"\|>|<[^<>\s][^<>\n]*>|\[[A-Z_]{4,}\]|```(?:json|python)?|>>>""")
VALUES = ["Cork", "7", "a b", "two\nlines", "x, y: z", "a < b", "<b>bold</b>", '{"a": 1}', "/tmp/a.py"]
EDIT = tool("edit", ["path"], path=STRING, text=STRING, line=INTEGER, tags={"type": "array"})


def damage(rng, text):
    """Drops, doubles or misspells one tag. A tag's key or tool name is left as it is.

    Angle brackets are not doubled: that gives a valid call, whose value starts or ends with one.
    """
    tag = rng.choice([found for found in MARKUP.finditer(text) if found[0] not in ("<b>", "</b>")])
    own = re.match(r"[^= ]*", tag[0])[0]
    at = rng.randrange(len(own))
    misspelt = [
        tag[0][:at] + tag[0][at + 1 :],
        tag[0][:at] + tag[0][at].strip("<>") + tag[0][at:],
        tag[0][:at] + rng.choice("sx_/") + tag[0][at:] if at else tag[0][:-1],
    ]
    damaged = rng.choice(["", tag[0] * 2, f"{tag[0]}\n{tag[0]}", *misspelt])
    return text[: tag.start()] + damaged + text[tag.end() :]


@pytest.mark.parametrize("family", [f for f in TOOL_FORMATS if MARKUP.search(written(f, CORK, CORK))])
def test_a_damaged_call_never_has_a_wrong_value(family):
    form, rng, mended = named(family), random.Random(family), 0
    for _ in range(200):
        calls = []
        for _ in range(
            1 if family == "harmony" else 2 if family == "functionary-v3.2" else rng.randint(1, 2)
        ):
            arguments = {"path": rng.choice(VALUES), "text": rng.choice(VALUES), "line": 3, "tags": ["a", 1]}
            calls.append(("edit", dict(rng.sample(list(arguments.items()), rng.randint(1, 4)))))
        text = damage(rng, written(family, *calls))
        reply = read_pieces(form, random_cuts(rng, text), tools=[EDIT])
        if not reply.unreadable:
            assert reply.calls == calls, text
            mended += 1
    assert mended > 50
