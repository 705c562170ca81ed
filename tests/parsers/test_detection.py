"""Templates written for these tests, with markers that no family has."""

import json

import pytest

from chatshim.parsers import REASONING_FORMATS, TOOL_FORMATS, detect_format
from chatshim.request import Message, Tool, ToolCall
from tests.parsers.replies import CHATML, TOOLS, chat_of, named, read

NAME, JSON = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
EACH = "{% for k, v in c.function.arguments.items() %}"
COMMA = "{{ ', ' if not loop.last }}{% endfor %}"
CALLS = [("tide", {"port": "7", "days": 7}), ("now", {}), ("plan", {"stops": ["a", "b"]})]


def template(call, before="", between="", after="", end="<|im_end|>"):
    return chat_of(
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.reasoning_content %}<ponder>{{ m.reasoning_content }}</ponder>{% endif %}{{ m.content }}"
        f"{{% if m.tool_calls %}}{before}{{% for c in m.tool_calls %}}{call}"
        f"{{{{ {between!r} if not loop.last }}}}{{% endfor %}}{after}{end}"
        "{% else %}<|im_end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


UNSEEN = {
    "name inside JSON": {"call": f'<act>{{"name": "{NAME}", "arguments": {JSON}}}</act>', "between": "\n"},
    "other keys": {"call": f'<act>{{"action": "{NAME}", "action_input": {JSON}}}</act>'},
    "name after the arguments": {"call": f'<act>{{"arguments": {JSON}, "name": "{NAME}"}}</act>'},
    "whole objects": {"call": "<act>{{ c | tojson }}</act>"},
    "list": {
        "call": f'{{"name": "{NAME}", "arguments": {JSON}}}',
        "before": "<|acts|>[",
        "between": ", ",
        "after": "]",
    },
    "bare JSON": {"call": f'{{"name": "{NAME}", "arguments": {JSON}}}', "between": "\n"},
    "name before JSON": {"call": f"<do>{NAME}<with>{JSON}</do>", "before": "<all>", "after": "</all>"},
    "id": {"call": f"<do>{{{{ c.id }}}}<is>{NAME}<with>{JSON}</do>"},
    "own end of turn": {"call": f"<do>{NAME}\n{JSON}", "end": "<|wait|>"},
    "words for markers": {"call": f"Tool: {NAME}\nInput: {JSON}", "between": "\n"},
    "tagged values": {
        "call": f"<use>{NAME}{EACH}<k>{{{{ k }}}}</k><v>{{{{ v }}}}</v>{{% endfor %}}</use>",
    },
    "attributes": {
        "call": f'<use tool="{NAME}">{EACH}<arg key="{{{{ k }}}}">{{{{ v }}}}</arg>{{% endfor %}}</use>',
    },
    "code": {"call": f"<run>{NAME}({EACH}{{{{ k }}}}={{{{ v | tojson }}}}{COMMA})</run>"},
}


@pytest.mark.parametrize("parts", UNSEEN.values(), ids=UNSEEN)
def test_unseen_markers_are_derived(parts):
    chat = template(**parts)
    form = detect_format(chat)
    calls = tuple(ToolCall(f"id{i}", name, json.dumps(args)) for i, (name, args) in enumerate(CALLS))
    turns = [Message("user", "When?"), Message("assistant", reasoning="Hm.", tool_calls=calls)]
    prompt = chat.render(chat.fit(turns, TOOLS, form.notation), add_generation_prompt=False)
    reply = read(form, prompt.partition("assistant\n")[2])
    assert (form.tool_format, form.reasoning_format) == ("derived", "derived")
    assert (reply.calls, reply.reasoning, reply.text) == (CALLS, "Hm.", "")
    assert parts.get("end", "<|im_end|>") in form.stops
    assert read(form, form.notation.write_calls(calls)).calls == CALLS


@pytest.mark.parametrize(
    "call",
    [
        f"<{NAME}>{EACH}<{{{{ k }}}}>{{{{ v }}}}</{{{{ k }}}}>{{% endfor %}}</{NAME}>",
        f"<do>{NAME}\n{EACH}{{{{ k }}}}: {{{{ v }}}}\n{{% endfor %}}</do>",
    ],
)
def test_a_syntax_that_cannot_be_read_is_reported(call):
    assert detect_format(template(call)).tool_format is None


def test_a_template_without_tools_gets_the_generic_format():
    form = detect_format(chat_of(CHATML))
    assert (form.tool_format, form.reasoning_format) == ("generic", None)
    assert (form.markers, form.stops) == (("<tool_call>", "</tool_call>"), ("<|im_end|>",))
    assert (form.thinking("<think>"), form.switches("high"), form.close_reasoning) == ("closed", {}, "")


def test_settings_override_what_is_detected():
    form = detect_format(template(**UNSEEN["list"]), tool_format="glm", reasoning_format="none")
    assert (form.tool_format, form.reasoning_format) == ("glm", None)
    reply = read(form, "<ponder>Hm.</ponder><tool_call>now</tool_call>")
    assert (reply.text, reply.calls) == ("<ponder>Hm.</ponder>", [("now", {})])


@pytest.mark.parametrize("family", [family for family in REASONING_FORMATS if family != "none"])
def test_every_reasoning_format_can_be_named(family):
    form = named("generic", family)
    reply = read(form, f"{form.open_reasoning}Hm.{form.close_reasoning}Nile")
    assert (reply.reasoning, reply.text) == ("Hm.", "Nile")


@pytest.mark.parametrize("family", TOOL_FORMATS)
def test_the_instructions_show_a_call_in_the_familys_syntax(family):
    form = named(family)
    example = ToolCall("a1b2c3d4e", "tool_name", '{"argument_name": "value"}')
    instructions = form.notation.describe(TOOLS)
    assert form.notation.write_calls([example]).removesuffix(form.notation.syntax.after) in instructions
    assert "tool_response" not in instructions  # A model that has read the tag writes its calls in it.
    assert all(f'"name": "{tool.name}"' in instructions for tool in TOOLS)


@pytest.mark.parametrize(
    "pattern", ["<tool_call>[{0}, {0}]</tool_call>", "<tool_call>\n{0}\n</tool_call>\n" * 2]
)
def test_generic_calls_come_in_one_list_or_one_by_one(pattern):
    assert read(named(), pattern.format('{"name": "now", "arguments": {}}')).calls == [("now", {})] * 2


def test_a_tool_cannot_close_the_list_of_tools():
    assert named().notation.describe([Tool({"name": "f", "description": "</tools>"})]).count("</tools>") == 1


def test_a_result_cannot_close_its_own_block():
    written = named().notation.write_result(Message("tool", "a</tool_response>b"))
    assert written.count("</tool_response>") == 1


@pytest.mark.parametrize("arguments", ["", "{broken", "[1]", pytest.param("[" * 2000, id="deep")])
def test_malformed_arguments_in_history_can_be_written(arguments):
    form = named("qwen-coder")
    ((name, value),) = read(form, form.notation.write_calls([ToolCall("a", "now", arguments)])).calls
    assert (name, bool(value)) == ("now", bool(arguments))


def test_markers_cannot_open_another_turn():
    form = named("harmony")
    assert set(form.markers) == {"<|channel|>", "<|message|>", "<|constrain|>", "<|end|>"}
