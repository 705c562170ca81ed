import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatshim.api.body import read_json
from chatshim.api.chat import ChatCodec
from chatshim.api.completions import CompletionsCodec
from chatshim.errors import BadRequest
from chatshim.request import Message, ToolCall

USER = {"role": "user", "content": "Hi"}


def chat(defaults=None, **fields):
    return ChatCodec({"messages": [USER]} | fields, defaults or {}).request


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"max_tokens": "1"}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 0}, "n"),
        ({"thinking_budget_tokens": -2}, "thinking_budget_tokens"),
        ({"thinking": {"budget_tokens": "9"}}, "thinking.budget_tokens"),
        ({"temperature": True}, "temperature"),
        ({"stop": ["a", 1]}, "stop[1]"),
        ({"logit_bias": [[5, 1, 2]]}, "logit_bias"),
        ({"stream_options": {"include_usage": "yes"}}, "stream_options.include_usage"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [USER, {"role": "wizard", "content": "Hi"}]}, "messages[1].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages[0].content[0].text"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function"),
        ({"tool_choice": "required"}, "tool_choice"),
    ],
)
def test_a_wrong_field_is_named(fields, param):
    with pytest.raises(BadRequest) as refusal:
        chat(**fields)
    assert refusal.value.param == param


def test_null_empty_and_neutral_values_are_not_set():
    unset = {"tools": [], "audio": None, "logit_bias": {}, "grammar": "", "best_of": 1, "n": None}
    assert chat(**unset, stop=[""], response_format={"type": "text"}) == chat()


@pytest.mark.parametrize("field", [{"presence_penalty": 0}, {"frequency_penalty": 0.0}, {"seed": -1}])
def test_a_number_is_set_even_if_it_means_off(field):
    assert chat(**field).sampling == chat(field).sampling == field


@pytest.mark.parametrize(
    "spelling",
    [
        lambda tokens: {"thinking_budget_tokens": tokens},
        lambda tokens: {"reasoning_budget_tokens": tokens},
        lambda tokens: {"thinking_token_budget": tokens},
        lambda tokens: {"thinking": {"type": "enabled", "budget_tokens": tokens}},
    ],
)
def test_a_reasoning_budget_wins_over_the_default_in_any_spelling(spelling):
    assert (chat(**spelling(9)).reasoning_budget, chat(**spelling(9)).extra) == (9, {})
    assert chat(spelling(9)).reasoning_budget == 9
    assert chat(spelling(9), thinking_token_budget=20).reasoning_budget == 20
    assert chat({"reasoning_budget_tokens": 9}, **spelling(0)).reasoning_budget == 0
    assert chat({"reasoning_budget_tokens": 9}, **spelling(-1)).reasoning_budget is None


def test_the_clients_thinking_switch_wins_over_a_default_one():
    assert chat({"enable_thinking": False}, reasoning_effort="high").enable_thinking is None
    request = chat({"chat_template_kwargs": {"enable_thinking": True, "a": 1}}, thinking={"type": "disabled"})
    assert (request.enable_thinking, request.template_vars) == (False, {"a": 1})


def test_a_reply_sent_back_as_history_is_read():
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    turn = {"role": "assistant", "content": None, "audio": None, "annotations": [], "tool_calls": [call]}
    assert chat(messages=[turn]).messages == [
        Message("assistant", tool_calls=(ToolCall("c1", "tide", "{}"),))
    ]


def test_unknown_fields_are_kept_and_large_integers_stay_exact():
    request = ChatCodec(
        read_json(b'{"messages":[{"role":"user","x":1}],"y":1%s1}' % (b"0" * 30), 9), {}
    ).request
    assert (request.extra, request.messages[0].extra) == ({"y": 10**31 + 1}, {"x": 1})


@pytest.mark.parametrize(
    ("fields", "limit", "temperature"),
    [
        ({}, 9, 0.5),
        ({"max_tokens": 3, "temperature": 0}, 3, 0),
        ({"max_tokens": None, "temperature": None}, 9, 0.5),
    ],
)
def test_defaults_fill_in_what_the_client_leaves_out(fields, limit, temperature):
    request = chat({"max_completion_tokens": 9, "temperature": 0.5}, **fields)
    assert (request.max_tokens, request.sampling) == (limit, {"temperature": temperature})


@pytest.mark.parametrize(
    ("prompt", "prompts"),
    [(None, [""]), ([""], [""]), (["a", "b"], ["a", "b"]), ([1, 2], [[1, 2]]), ([[1], [2]], [[1], [2]])],
)
def test_prompt_shapes(prompt, prompts):
    assert CompletionsCodec({"prompt": prompt}, {}).request.prompts == prompts


@pytest.mark.parametrize("prompt", [[], [[]], [[1], []], [1, "2"], [-1], [True], 5, {"a": 1}])
def test_other_prompts_are_refused(prompt):
    with pytest.raises(BadRequest) as refusal:
        CompletionsCodec({"prompt": prompt}, {})
    assert refusal.value.param.startswith("prompt")


@pytest.mark.parametrize("data", [b"", b"[]", b'{"a":"\xff"}', "{}".encode("utf-16"), b"[" * 100_000])
def test_a_body_that_is_no_json_object_is_refused(data):
    with pytest.raises(BadRequest):
        read_json(data, 128)


def test_nesting_is_allowed_up_to_the_limit():
    body = b'\xef\xbb\xbf{"a":' + b"[" * 7 + b"]" * 7 + b"}"
    assert read_json(body, 8)
    with pytest.raises(BadRequest, match="7 levels"):
        read_json(body, 7)


WORDS = ["role", "content", "type", "text", "name", "function", "tool_calls", "arguments", "user", "tool"]
WORDS += ["assistant", "json_schema", "schema", "value"]
FIELDS = ["messages", "prompt", "tools", "tool_choice", "functions", "function_call", "response_format"]
FIELDS += ["structured_outputs", "grammar", "stop", "logprobs"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.sampled_from(["", *WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.sampled_from([ChatCodec, CompletionsCodec]), st.sampled_from(FIELDS), VALUES)
def test_any_value_is_read_or_refused(codec, field, value):
    try:
        request = codec({"messages": [USER], "prompt": "a", field: value}, {}).request
    except BadRequest as refusal:
        assert refusal.param
    else:
        assert request.messages or request.prompts
