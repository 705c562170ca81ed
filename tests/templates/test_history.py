"""A tool loop's history reads rightly on every published template."""

import pytest

from tests.templates.chats import NOTATION, TIDE, assistant, call, format_of, prompt_of, result, user
from tests.templates.published import ROWS, published_format

every_template = pytest.mark.parametrize("name", ROWS)

A, B = "aaaaaaaaa", "bbbbbbbbb"
FIRST_STEP = [user("Tides?"), assistant("", call("Cork", A), reasoning="First thought."), result("Noon.", A)]
SECOND_STEP = [assistant("Now verifying.", call("Hull", B), reasoning="Second thought."), result("Dusk.", B)]


def prompt(name, messages, **options):
    return prompt_of(published_format(name), messages, [TIDE], **options)


@every_template
def test_results_follow_their_calls_order_unless_the_prompt_pairs_them_by_id(name):
    asked = [user("Tides?"), assistant("", call("Cork", A), call("Hull", B))]
    results = [result("Noon.", A), result("Dusk.", B)]
    in_order, swapped = prompt(name, asked + results), prompt(name, asked + results[::-1])
    if name.startswith(("kimi-k2-thinking", "cohere", "command-a", "command-r7b")) or swapped.count(A) > 1:
        assert swapped.index("Dusk.") < swapped.index("Noon.")
    else:
        assert swapped == in_order


@pytest.mark.parametrize(
    ("calls", "answers", "order"),
    [
        (["abc"], "cab", [1, 2, 0]),
        (["a", "b"], "ba", [1, 0]),
        (["ab"], "b?a", [2, 1, 0]),
        (["aba"], "aab", [0, 2, 1]),
        (["a", "ba"], "ba", [0, 1]),
        (["ab"], "ab?", [0, 1, 2]),
    ],
)
def test_results_are_ordered_whatever_else_is_odd_about_them(calls, answers, order):
    turns = [assistant("", *(call("Cork", id) for id in ids)) for ids in calls]
    results = [result(str(at), id) for at, id in enumerate(answers)]
    fitted = published_format("qwen-3.5").fit([user("Tides?"), *turns, *results], [TIDE], NOTATION)
    assert [int(turn["content"]) for turn in fitted.messages if turn["role"] == "tool"] == order


@every_template
def test_text_beside_a_call_costs_no_reasoning_and_no_cache(name):
    silent = [assistant("", call("Hull", B), reasoning="Second thought."), SECOND_STEP[1]]
    first, second, without_text = (prompt(name, FIRST_STEP + step) for step in ([], SECOND_STEP, silent))
    assert "Now verifying." in second
    for thought in ("First thought.", "Second thought."):
        assert (thought in second) == (thought in without_text)
    assert second.startswith(first) or not without_text.startswith(first)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        (
            "gpt-oss",
            "Second thought.<|end|><|start|>assistant<|channel|>commentary<|message|>Now verifying.<|end|>"
            "<|start|>assistant to=functions.tide<|channel|>",
        ),
        ("gemma-4", "Second thought.\n<channel|>Now verifying.<|tool_call>call:tide{"),
        ("mistral-small-3.2", "[/TOOL_RESULTS]Now verifying.[TOOL_CALLS]tide[CALL_ID]"),
        ("command-a-reasoning", "Second thought.\n\nNow verifying.<|END_THINKING|><|START_ACTION|>"),
    ],
)
def test_text_beside_a_call_is_no_final_answer(name, written):
    apart = [assistant("Now verifying.", reasoning="Second thought."), assistant("", call("Hull", B))]
    assert written in prompt(name, FIRST_STEP + SECOND_STEP)
    assert written in prompt(name, [*FIRST_STEP, *apart, SECOND_STEP[1]])


def test_a_server_that_renders_harmony_gets_the_text_as_reasoning():
    messages, _, _ = published_format("gpt-oss").fit_for_server(FIRST_STEP + SECOND_STEP, [TIDE], NOTATION)
    assert [(each.content, each.reasoning) for each in messages if each.role == "assistant"] == [
        ("", "First thought."),
        ("", "Second thought.\n\nNow verifying."),
    ]


def test_reasoning_goes_into_a_content_part_where_the_template_reads_it_there():
    chat = [user("When?"), assistant("At noon.", reasoning="Check.")]
    assert "[THINK]Check.[/THINK]At noon.</s>" in prompt("ministral-3-reasoning", [*chat, user("Sure?")])
    assert prompt("ministral-3-reasoning", chat, continue_final=True).endswith("Check.[/THINK]At noon.")


@pytest.mark.parametrize("name", ["deepseek-v3.2", "deepseek-v4"])
def test_reasoning_is_shown_once_a_request_switches_thinking_on(name):
    assert "First thought." in prompt(name, FIRST_STEP, variables={"thinking": True})


def test_a_template_that_needs_reasoning_in_every_turn_gets_an_empty_one():
    chat_format = format_of(
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}{{ '(' + m.reasoning + ')' }}"
        "{% endif %}{{ m.content }}<end>{% endfor %}"
    )
    chat = [user("A"), assistant("B"), user("C"), assistant("D", reasoning="Hm."), user("E")]
    assert "<assistant>()B<end><user>C<end><assistant>(Hm.)D<end>" in prompt_of(chat_format, chat)
