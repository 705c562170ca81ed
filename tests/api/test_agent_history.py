"""What agents send back: reasoning in many forms, and text that was cut inside a character."""

import json

import pytest

from chatshim.api.body import read_json
from chatshim.api.chat_messages import read_messages
from chatshim.request import Message
from tests.api.test_responses import decoded

ANSWER = {"type": "text", "text": "At noon."}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "thinking", "thinking": "Check.", "signature": "c2ln"}, ANSWER]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Check."}]}, ANSWER]},
        {
            "content": [
                {"type": "redacted_thinking", "data": "c2ln"},
                {"type": "think", "think": "Check."},
                ANSWER,
            ]
        },
        {"content": [{"type": "reasoning", "text": "Check."}, ANSWER]},
        {"content": [{"type": "reasoning", "reasoning": "Check."}, ANSWER]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Check."}]}, ANSWER]},
        {"content": [{"type": "reasoning_content", "reasoning_content": {"text": "Check."}}, ANSWER]},
        {"content": [{"type": "thinking", "thinking": "Check."}, ANSWER], "reasoning_content": "Check."},
        {"thinking": "Check."},
        {"thinking": {"content": "Check."}},
        {"reasoning_text": "Check."},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Check."}]},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Check."}, {"data": "c2ln"}]},
    ],
    ids=json.dumps,
)
def test_reasoning_is_read_in_each_form(fields):
    sent = {"role": "assistant", "content": "At noon."} | fields
    assert read_messages([sent]) == [Message("assistant", "At noon.", reasoning="Check.")]


def test_reasoning_is_text_in_a_system_turn_and_reasoning_in_a_responses_item():
    content = [{"type": "thinking", "thinking": "Check."}, ANSWER]
    assert decoded(
        input=[{"role": role, "content": content} for role in ("system", "assistant")]
    ).messages == [
        Message("system", "Check.\nAt noon."),
        Message("assistant", "At noon.", reasoning="Check."),
    ]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"sea \ud83c", "sea \ufffd"),
        (rb"\uDF0A sea", "\ufffd sea"),
        (rb"\ud83c\ud83c\udf0a\udf0a", "\ufffd🌊\ufffd"),
        (rb"\\ud83c\udf0a \\\ud83c\n", "\\ud83c\ufffd \\\ufffd\n"),
        ("\ud83c".encode(errors="surrogatepass"), "\ufffd"),
    ],
)
def test_half_a_surrogate_pair_becomes_the_replacement_character(written, read):
    assert read_json(b'{"%b": ["%b"]}' % (written, written), 8) == {read: [read]}


def test_half_a_surrogate_pair_is_replaced_inside_arguments_too():
    function = {"name": "note", "arguments": json.dumps({"text": "🌊 \ud83c"})}
    (turn,) = read_messages([{"role": "assistant", "tool_calls": [{"function": function}]}])
    assert json.loads(turn.tool_calls[0].arguments) == {"text": "🌊 \ufffd"}
