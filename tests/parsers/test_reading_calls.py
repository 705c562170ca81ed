"""Calls as models write them live, which is not always as their templates do."""

import pytest

from chatshim.events import CallArguments, CallStart
from chatshim.request import Tool
from chatshim.templates.call_ids import own_call_id
from tests.parsers.replies import INTEGER, STRING, TOOLS, named, read, tool

BREST = ("tide", {"port": "Brest"})
NOW = ("now", {})
ARGS = '{"port": "Brest"}'
CALL = f'{{"name": "tide", "arguments": {ARGS}}}'
LLAMA_CALL = CALL.replace("arguments", "parameters")
PORT = "<parameter=port>\nBrest\n</parameter>\n"


def tagged(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def function(parameters, name="tide"):
    return tagged(f"<function={name}>\n{parameters}</function>")


LIVE = {
    "compact": ("hermes", '<tool_call>{"name":"tide","arguments":{"port":"Brest"}}</tool_call>', [BREST]),
    "swapped keys": ("hermes", tagged(f'{{"arguments": {ARGS}, "name": "tide"}}'), [BREST]),
    "doubled tags": ("hermes", tagged(tagged(CALL)), [BREST]),
    "no closing tag": ("hermes", f"<tool_call>\n{CALL}", [BREST]),
    "no closing brace": ("hermes", tagged(CALL[:-1]), [BREST]),
    "extra brace": ("hermes", tagged(CALL + "}"), [BREST]),
    "fenced": ("hermes", tagged(f"```json\n{CALL}\n```"), [BREST]),
    "fenced with no language": ("hermes", tagged(f"```\n{CALL}\n```"), [BREST]),
    "list in one tag": ("hermes", tagged(f"[{CALL}, {CALL}]"), [BREST, BREST]),
    "two in one tag": ("hermes", tagged(f"{CALL}\n{CALL}"), [BREST, BREST]),
    "no arguments key": ("hermes", tagged('{"name": "now"}'), [NOW]),
    "null arguments": ("hermes", tagged('{"name": "now", "arguments": null}'), [NOW]),
    "string arguments": (
        "hermes",
        tagged(r'{"name": "tide", "arguments": "{\"port\": \"Brest\"}"}'),
        [BREST],
    ),
    "OpenAI's shape": ("hermes", tagged(f'{{"type": "function", "function": {CALL}}}'), [BREST]),
    "OpenAI's shape, sorted": (
        "hermes",
        tagged(f'{{"function": {{"arguments": {ARGS}, "name": "tide"}}, "id": "a", "type": "function"}}'),
        [BREST],
    ),
    "OpenAI's shape, listed": (
        "mistral-nemo",
        f'[TOOL_CALLS][{{"function": {CALL}, "type": "function"}}, {{"function": {CALL}}}, {CALL}]',
        [BREST] * 3,
    ),
    "Python quotes": ("hermes", tagged(CALL.replace('"', "'")), [BREST]),
    "trailing comma": ("hermes", tagged(CALL.replace('"}', '",}')), [BREST]),
    "raw line break": ("hermes", tagged(CALL.replace("Brest", "a\nb\\d")), [("tide", {"port": "a\nb\\d"})]),
    "tag in a string": (
        "hermes",
        tagged(CALL.replace("Brest", "</tool_call>")),
        [("tide", {"port": "</tool_call>"})],
    ),
    "Nemo without an id": ("mistral-nemo", f"[TOOL_CALLS][{CALL}]", [BREST]),
    "Nemo without a list": ("mistral-nemo", f"[TOOL_CALLS]{CALL}", [BREST]),
    "Mistral without an id": (
        "mistral-ids",
        f"[TOOL_CALLS]tide[ARGS]{ARGS}[TOOL_CALLS]now{{}}",
        [BREST, NOW],
    ),
    "python tag": ("llama", f"<|python_tag|>{LLAMA_CALL}<|eom_id|>", [BREST]),
    "typed, with semicolons": ("llama", f'{{"type": "function", {LLAMA_CALL[1:]}; {CALL}', [BREST, BREST]),
    "Llama 4 Python": ("llama", '[tide(port="Brest"), now()]', [BREST, NOW]),
    "Python on several lines": ("llama", '[\n  tide(\n    port="Brest",\n  ),\n  now(\n)\n]', [BREST, NOW]),
    "Llama 4 tagged Python": ("llama", '<|python_start|>[tide(port="Brest")]<|python_end|>', [BREST]),
    "Llama function tag": ("llama", f"<function=tide>{ARGS}</function>", [BREST]),
    "Kimi with spaces": (
        "kimi",
        "<|tool_calls_section_begin|> <|tool_call_begin|> functions.tide:0 <|tool_call_argument_begin|> "
        f"{ARGS} <|tool_call_end|> <|tool_calls_section_end|>",
        [BREST],
    ),
    "recipient after the channel": (
        "harmony",
        f"<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGS}<|call|>",
        [BREST],
    ),
    "recipient before the channel": (
        "harmony",
        f" to=functions.tide<|channel|>commentary json<|message|>{ARGS}",
        [BREST],
    ),
    "content type's marker hidden": (
        "harmony",
        f"<|channel|>commentary to=functions.tidejson<|message|>{ARGS}",
        [BREST],
    ),
    "call on the analysis channel": (
        "harmony",
        f"<|channel|>analysis to=functions.tide code<|message|>{ARGS}",
        [BREST],
    ),
    "no outer tag": ("qwen-coder", f"<function=tide>\n{PORT}</function>\n</tool_call>", [BREST]),
    "JSON in place of tags": ("qwen-coder", tagged(CALL), [BREST]),
    "last value unclosed": ("qwen-coder", function("<parameter=port>\nBrest\n"), [BREST]),
    "value unclosed before the next call": (
        "qwen-coder",
        function("<parameter=port>\nBrest\n") + "\n" + function("", "now"),
        [BREST, NOW],
    ),
    "first value unclosed": (
        "qwen-coder",
        function(f"<parameter=days>\n2\n{PORT}"),
        [("tide", {"days": 2, "port": "Brest"})],
    ),
    "tags in a raw value": (
        "qwen-coder",
        function(PORT.replace("Brest", "a</parameter> b\n</function>\n<parameter=x>")),
        [("tide", {"port": "a</parameter> b\n</function>\n<parameter=x>"})],
    ),
    "Python literals": (
        "lfm",
        "<|tool_call_start|>[plan(stops=('a', '''b'c''', '\\x41'), night=True, route={1: None}, depth=.5)]",
        [("plan", {"stops": ["a", "b'c", "A"], "night": True, "route": {"1": None}, "depth": 0.5})],
    ),
}


@pytest.mark.parametrize(("family", "text", "calls"), LIVE.values(), ids=LIVE)
def test_live_variants_are_read(family, text, calls):
    reply = read(named(family), text)
    assert (reply.calls, reply.text, reply.unreadable) == (calls, "", "")


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("hermes", "Write <tool_call> and then JSON."),
        ("hermes", "It ends with <tool_call>"),
        ("hermes", "Wrap it in <tool_call> and </tool_call>"),
        ("hermes", "At noon.\n</tool_call>"),
        ("hermes", "<tool_call> opens a call."),
        ("hermes", 'Write `<tool_call>{"name": …}</tool_call>`.'),
        ("hermes", "Like so:\n```\n" + tagged('{"name": <name>, "arguments": <json>}') + "\n```"),
        ("hermes", "Like so:\n```\n" + tagged(CALL.replace("tide", "ebb")) + "\n```"),
        ("hermes", f"Send\n```json\n{CALL}\n```\nif you like."),
        ("hermes", f"{CALL} is how a call looks."),
        ("hermes", f"Send <code>{CALL}</code> to it."),
        ("hermes", CALL.replace("tide", "Ada")),
        ("hermes", 'Try:\n```python\ntide(port="Brest")\n```'),
        ("hermes", f"```js\nsend(\n{CALL}\n```"),
        ("hermes", '#include <functional>\n<function name="f"><parameter name="k">1</parameter></function>'),
        ("hermes", "now is the time, <b>now</b> [now] {now}"),
        ("hermes", "now"),
        ("qwen-coder", "Use <function=tide> to call it, and <parameter=port> for the port."),
        ("glm", "A call like <tool_call>NAME</tool_call> has no arguments."),
        ("hermes", "a < b, and <tool"),
        ("llama", '{"name": "Ada", "parameters": {"age": 36}}'),
        ("llama", ' {"name": "tide", "height": 4}'),
        ("llama", '{"name": "tide"}'),
        ("llama", f"You could send {LLAMA_CALL}"),
        ("llama", "[tide(s) are high]"),
        ("llama", 'tide(port="Brest") is the call'),
        ("llama", "[1, 2]\n"),
        ("command-r", "Action: none needed."),
        ("firefunction", "Use functools[0] or functools.cache"),
    ],
)
def test_what_only_looks_like_a_call_stays_content(family, text):
    reply = read(named(family), text)
    assert (reply.text, reply.calls, reply.unreadable) == (text, [], "")


def test_without_tools_calls_are_not_read():
    assert read(named(), tagged(CALL), tools=[]).text == tagged(CALL)


def test_text_round_calls_is_kept():
    reply = read(named(), f"Not <tool_call> yet.\n\n{tagged(CALL)}\n    code\n{tagged(CALL)} End.")
    assert (reply.text, reply.calls) == ("Not <tool_call> yet.    codeEnd.", [BREST, BREST])


@pytest.mark.parametrize("name", ["run", "run_code", "runjson", "code", "a b"])
@pytest.mark.parametrize("kind", ["", " json", " code", " commentary", " <|constrain|>json", "\n"])
def test_a_harmony_recipient_is_told_from_its_content_type(name, kind):
    tools = [tool(each) for each in ("run", "run_code", "runjson", "code", "a b")]
    text = f"<|channel|>commentary to=functions.{name}{kind}<|message|>{{}}"
    assert read(named("harmony"), text, tools=tools).calls == [(name, {})]


def test_a_marker_may_overlap_the_text_before_it():
    reply = read(named("functionary-v3.2"), f"all\n<b>a</b>>>>tide\n{ARGS}")
    assert (reply.text, reply.calls) == ("<b>a</b>", [BREST])


@pytest.mark.parametrize(
    ("family", "text", "ids"),
    [
        ("kimi", "<|tool_call_begin|>functions.now:3<|tool_call_argument_begin|>{}", "functions.now:3"),
        ("mistral-ids", "[TOOL_CALLS]now[CALL_ID]abcDEF123[ARGS]{}", "abcDEF123"),
        ("hermes", tagged('{"id": "mine", "name": "now", "arguments": {}}'), "mine"),
    ],
)
def test_an_id_is_new_each_time_and_carries_the_models_own(family, text, ids):
    first, second = read(named(family), text * 2).ids
    assert first != second
    assert own_call_id(first, "now") == own_call_id(second, "now") == ids


@pytest.mark.parametrize(
    ("family", "pieces", "fragments"),
    [
        ("hermes", ['<tool_call>{"name": "tide", "arguments": {"port": "Br', "es"], ['{"port": "Br', "es"]),
        ("qwen-coder", ["<function=tide>\n<parameter=port>\nBr", 'e"s'], ['{"port": "Br', r"e\"s"]),
        ("gemma", ['<|tool_call>call:tide{port:<|"|>Br', "es"], ['{"port":"Br', "es"]),
        ("lfm", ["<|tool_call_start|>[tide(port='Br", "es"], ['{"port":"Br', "es"]),
        ("harmony", [' to=functions.tide<|channel|>commentary<|message|>{"p', "o"], ['{"p', "o"]),
    ],
)
def test_the_name_comes_first_and_arguments_as_they_are_written(family, pieces, fragments):
    reader = named(family).parser("closed", TOOLS)
    (start, first), (second,) = map(reader.feed, pieces)
    assert start == CallStart(0, start.id, "tide")
    assert [first, second] == [CallArguments(0, fragment) for fragment in fragments]
    reader.close(cut=True)
    assert reader.unfinished


def test_valid_json_arguments_pass_unchanged():
    arguments = '{ "a":1e400 ,\n"b": [ 12345678901234567890123, "\\u00e9\\/" ] }'
    assert read(named(), tagged(CALL.replace(ARGS, arguments))).raw_calls == [["tide", arguments]]


@pytest.mark.parametrize(
    ("schema", "raw", "value"),
    [
        ({"type": "string"}, "7", "7"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, '"quoted"', '"quoted"'),
        ({"type": "string"}, "  indented\n", "  indented\n"),
        ({"type": "integer"}, " 7 ", 7),
        ({"type": "integer"}, "seven", "seven"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, "['a', None]", ["a", None]),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "nullable", "nullable"),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "7", "7"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"enum": ["none", None]}, "none", "none"),
        ({"$ref": "#/$defs/code"}, "007", "007"),
        ({"$ref": "#/$defs/loop"}, "7", 7),
        ({}, '{"a": 1}', {"a": 1}),
        ({}, "Brest", "Brest"),
        ({"type": {"not": "a type"}, "enum": 3}, "7", 7),
    ],
)
def test_raw_values_are_typed_by_the_schema(schema, raw, value):
    definitions = {"code": {"type": "string"}, "loop": {"$ref": "#/$defs/loop"}}
    tools = [Tool({"name": "f", "parameters": {"properties": {"k": schema}, "$defs": definitions}})]
    reply = read(named("qwen-coder"), function(f"<parameter=k>\n{raw}\n</parameter>\n", "f"), tools=tools)
    assert reply.calls == [("f", {"k": value})]


@pytest.mark.parametrize(
    "parameters",
    [
        {"properties": {"a": {"anyOf": [INTEGER, STRING]}, "k": {"$ref": "#/properties/a/anyOf/1"}}},
        {"patternProperties": {"^k": STRING}, "additionalProperties": False},
        {"$ref": "#/$defs/map", "$defs": {"map": {"additionalProperties": STRING}}},
    ],
)
def test_a_raw_values_type_is_found_wherever_the_schema_keeps_it(parameters):
    tools = [Tool({"name": "f", "parameters": parameters})]
    reply = read(named("qwen-coder"), function("<parameter=k>\n7\n</parameter>\n", "f"), tools=tools)
    assert reply.calls == [("f", {"k": "7"})]


def test_a_string_flag_outranks_the_schema():
    value = '<｜DSML｜parameter name="{}" string="{}">7</｜DSML｜parameter>'.format
    text = f'<｜DSML｜invoke name="f">{value("a", "true")}{value("b", "false")}</｜DSML｜invoke>'
    assert read(named("deepseek-v4"), text, tools=[tool("f")]).calls == [("f", {"a": "7", "b": 7})]
