"""Each fitting rule, on small templates that show one quirk each."""

from copy import deepcopy

import pytest

from chatshim.errors import ConfigError
from chatshim.request import Message, Tool, ToolCall
from chatshim.templates import BUILT_IN, ChatFormat, Template
from tests.templates.chats import (
    NOTATION,
    TIDE,
    assistant,
    built_in,
    call,
    format_of,
    prompt_of,
    result,
    system,
    user,
)

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
REFUSE = "{{ raise_exception('refused') }}"


def calling(each_call="{{ c.function.name }}{{ c.function.arguments | tojson }}", each_turn=""):
    return format_of(
        "{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<{{ m.role }}>" + each_turn + "{{ m.content }}"
        "{% for c in m.tool_calls %}" + each_call + "{% endfor %}<end>{% endfor %}"
    )


def fit(chat_format, messages, tools=()):
    original = deepcopy(messages)
    fitted = chat_format.fit(messages, list(tools), NOTATION)
    assert messages == original
    return fitted


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("name", "messages", "turns", "rules"),
    [
        ("chatml", [user("A"), user("B"), system("C")], "user:A|user:B|system:C", []),
        ("chatml", [system("A"), system("B"), user("C")], "system:A\n\nB|user:C", ["join-system"]),
        ("chatml", [Message("developer", "A"), user("B")], "system:A|user:B", ["developer-role"]),
        ("chatml", [user("A", name="Ann")], "user:Ann: A", ["speaker-name"]),
        ("chatml", [user("A"), assistant("B", reasoning="C")], "user:A|assistant:B", ["drop-reasoning"]),
        ("gemma", [system("A"), user("B")], "user:A\n\nB", ["fold-system"]),
        ("gemma", [system("A"), assistant("B")], "user:A|assistant:B", ["fold-system"]),
        ("gemma", [user("A"), user(""), user("B")], "user:A\n\nB", ["merge-turns"]),
        ("llama-2", [assistant("A"), user("B")], "user:|assistant:A|user:B", ["insert-turn"]),
        ("llama-2", [system("A")], "system:A|user:", ["insert-turn"]),
        (
            "llama-2",
            [system("A"), user("B"), assistant("C"), system("D"), user("E")],
            "system:A|user:B|assistant:C|user:D\n\nE",
            ["late-system", "merge-turns"],
        ),
        (
            "chatml",
            [user("A"), assistant("B", call("C")), result("D")],
            'user:A|assistant:B\n\nCall tide {"port": "C"}|user:Result of tide: D',
            ["result-as-text", "calls-as-text"],
        ),
    ],
)
def test_turns(name, messages, turns, rules):
    fitted = fit(built_in(name), messages)
    assert "|".join(f"{turn['role']}:{turn['content']}" for turn in fitted.messages) == turns
    assert [change.rule for change in fitted.changes] == rules


def test_tools_are_described_where_the_template_does_not_list_them():
    fitted = fit(built_in("chatml"), [system("A"), user("B")], [TIDE])
    assert (fitted.messages[0]["content"], fitted.tools) == ("A\n\n" + NOTATION.describe([TIDE]), None)


def test_a_template_that_wants_parts_gets_them():
    chat_format = format_of("{% for m in messages %}<{{ m.role }}>{{ m.content[0].text }}<end>{% endfor %}")
    assert (
        prompt_of(chat_format, [user("A"), assistant("B ")], continue_final=True)
        == "<user>A<end><assistant>B "
    )


@pytest.mark.parametrize(
    ("printed", "sent", "given"),
    [
        ("c.function.arguments | tojson", '{"a":1}', {"a": 1}),
        ("c.function.arguments | tojson", " ", {}),
        ("c.function.arguments | tojson", '{"a": ', {"arguments": '{"a": '}),
        ("c.function.arguments | tojson", "[1]", {"arguments": "[1]"}),
        ("c.function.arguments | tojson", '{"a":' * 9999, {"arguments": '{"a":' * 9999}),
        ("c.function.arguments", '{"a":1}', '{"a":1}'),
        ("c.function.arguments", "", "{}"),
    ],
    ids=range(7),
)
def test_arguments_take_the_form_that_the_template_prints_well(printed, sent, given):
    chat_format = calling("{{ c.function.name }}{{ " + printed + " }}")
    fitted = fit(chat_format, [user("A"), assistant("", ToolCall("c1", "tide", sent))])
    assert fitted.messages[1]["tool_calls"][0]["function"]["arguments"] == given


@pytest.mark.parametrize(
    ("each_call", "is_fitting"),
    [
        ("{{ c.function.name }}{% if c.id | length != 9 %}" + REFUSE + "{% endif %}", str.isalnum),
        ("{{ c.id }}", lambda id: id.startswith("functions.tide:")),
    ],
)
def test_ids_are_rewritten_in_calls_and_results_alike(each_call, is_fitting):
    chat_format = calling(each_call + "{{ c.function.arguments | tojson }}")
    messages = [user("A"), assistant("", call("B"), call("C", "c2")), result("c", "c2"), result("b")]
    _, calls, first, second = fit(chat_format, messages, [TIDE]).messages
    ids = [each["id"] for each in calls["tool_calls"]]
    assert ids == [first["tool_call_id"], second["tool_call_id"]]
    assert (first["content"], second["content"]) == ("b", "c")
    assert len(set(ids)) == 2
    assert all(map(is_fitting, ids))


def test_a_result_gets_its_calls_name_where_the_template_needs_one():
    chat_format = calling(each_turn="{% if m.role == 'tool' %}{{ m.name + '=' }}{% endif %}")
    assert "<tool>tide=C" in prompt_of(chat_format, [user("A"), assistant("", call("B")), result("C", None)])


def test_results_labelled_by_position_follow_their_own_call():
    chat_format = format_of(
        "{{ tools | tojson }}{% set ns = namespace(last='') %}{% for m in messages %}<{{ m.role }}>"
        "{% if m.tool_calls %}{% set ns.last = m.tool_calls[0].function.name %}"
        "{{ ns.last }}{{ m.tool_calls[0].function.arguments | tojson }}"
        "{% elif m.role == 'tool' %}{{ ns.last }}={% endif %}{{ m.content }}<end>{% endfor %}"
    )
    calls = assistant("", ToolCall("1", "f", "{}"), ToolCall("2", "g", "{}"))
    prompt = prompt_of(chat_format, [user("A"), calls, result("G", "2"), result("F", "1")], [TIDE])
    assert prompt.endswith("<assistant>f{}<end><tool>f=F<end><assistant>g{}<end><tool>g=G<end>")


def test_only_the_parameters_that_the_template_fails_on_are_simplified():
    chat_format = format_of(
        "{% for tool in tools or [] %}{{ tool.function.name }}"
        "{% for schema in tool.function.parameters.properties.values() %}{{ ': ' + schema.type }}{% endfor %}"
        "{% endfor %}{{ messages[0].content }}"
    )
    properties = {
        "n": {"type": ["integer", "null"], "description": "Days."},
        "m": {"type": "string", "enum": ["x"]},
    }
    tool = Tool({"name": "f", "parameters": {"type": "object", "properties": properties}})
    fitted = fit(chat_format, [user("A")], [tool])
    assert fitted.tools[0]["function"]["parameters"]["properties"] == {
        "n": {"type": "integer", "description": 'Days. Schema: {"type": ["integer", "null"]}'},
        "m": properties["m"],
    }
    assert [change.rule for change in fitted.changes] == ["tool-schema"]


@pytest.mark.parametrize("field", ["reasoning_content", "thinking", "reasoning", "thought"])
def test_reasoning_goes_where_the_template_reads_it(field):
    chat_format = calling(each_turn="{{ m." + field + " }}|")
    assert chat_format.reasoning_field == field
    assert "Hm.|B" in prompt_of(chat_format, [user("A"), assistant("B", reasoning="Hm."), user("C")])


def test_fitting_for_a_server_keeps_images_and_text_arguments():
    pictured = user("B", parts=(text("B"), IMAGE))
    messages, tools, _ = built_in("gemma").fit_for_server([system("A"), pictured, user("C")], [], NOTATION)
    assert messages == [user("A\n\nB\n\nC", parts=(text("A"), text("B"), IMAGE, text("C")))]

    calls = assistant("", call("B"), ToolCall("c2", "tide", "oops"))
    messages, tools, _ = calling().fit_for_server([user("A"), calls], [TIDE], NOTATION)
    assert [each.arguments for each in messages[1].tool_calls] == ['{"port": "B"}', '{"arguments": "oops"}']
    assert tools == [TIDE]


@pytest.mark.parametrize(
    ("name", "prefill", "ending"),
    [
        ("llama-2", "It is ", "[/INST] It is "),
        ("llama-2", "", "[/INST]"),
        ("gemma", "\n1.\n", "model\n1.\n"),
        ("chatml", " so", "assistant\n so"),
        ("chatml", "\n", "assistant\n\n"),
    ],
)
def test_a_prefill_ends_the_prompt(name, prefill, ending):
    assert prompt_of(built_in(name), [user("A"), assistant(prefill)], continue_final=True).endswith(ending)


def test_variables_are_the_operators_then_the_requests():
    template = Template("{{ a }}{{ b }}{% set c = 1 %}{{ c }}{{ messages[0].content }}", name="sample")
    chat_format = ChatFormat(template, {"a": "A", "b": "B"})
    assert prompt_of(chat_format, [user("U")], variables={"b": "b"}) == "Ab1U"
    assert chat_format.variables_read == {"a", "b", "messages"}


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (REFUSE, "refused"),
        ("Hello", "writes no user text"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "did not finish"),
    ],
)
def test_a_template_that_cannot_render_a_user_turn_is_refused(source, reason):
    with pytest.raises(ConfigError, match=f"sample .*{reason}"):
        format_of(source)


@pytest.mark.parametrize(
    ("name", "writes_bos", "end_of_turn"),
    [
        ("chatml", False, ("<|im_end|>",)),
        ("llama-2", True, ("</s>",)),
        ("llama-3", True, ("<|eot_id|>",)),
        ("mistral", True, ("</s>",)),
        ("gemma", True, ("<end_of_turn>",)),
        ("zephyr", False, ("</s>",)),
        ("vicuna", True, ("</s>", "\nUSER:")),
        ("alpaca", True, ("</s>", "\n### Instruction:")),
    ],
)
def test_where_built_in_formats_start_and_stop(name, writes_bos, end_of_turn):
    assert (built_in(name).writes_bos, built_in(name).end_of_turn) == (writes_bos, end_of_turn)


@pytest.mark.parametrize(
    ("turn", "end_of_turn"),
    [("{{ m.role }}: {{ m.content }}\n\n", ("\n\nuser:", "\nuser:")), ("{{ m.content }}\n", ())],
)
def test_a_format_without_markers_stops_at_the_next_speaker_and_never_at_blanks(turn, end_of_turn):
    assert format_of("{% for m in messages %}" + turn + "{% endfor %}").end_of_turn == end_of_turn


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_prompt_in_the_format_is_read_back(name):
    chat_format = built_in(name)
    start = [] if name in ("gemma", "mistral") else [system("Be brief.")]
    history = [*start, user("One\n\ntwo"), assistant("Three"), user("Four")]
    prompt = prompt_of(chat_format, history)
    assert chat_format.read_back(prompt) == chat_format.read_back(prompt.removeprefix("<s>")) == history
    prefilled = [*history, assistant("Five ")]
    assert chat_format.read_back(prompt_of(chat_format, prefilled, continue_final=True)) == prefilled


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        *((name, prompt) for name in BUILT_IN for prompt in ("", "Once upon a time")),
        ("chatml", "<|im_start|>user\nHi"),
        ("chatml", "<|im_start|>user\nHi<|im_end|>\n"),
        ("chatml", "Say <|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"),
        ("chatml", "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nYo<|im_end|>\n"),
        ("llama-2", "[INST]  Hi [/INST]"),
    ],
)
def test_other_strings_are_not_read_back(name, prompt):
    assert built_in(name).read_back(prompt) is None
