"""llguidance, which vLLM may use as its engine, lets a model write its special tokens under our Lark."""

import json

import pytest
from llguidance import LLMatcher, LLTokenizer, grammar_from

from chatshim.grammar import Grammar, compile_schema
from chatshim.grammar.writers.lark import print_lark
from chatshim.request import ToolCall
from tests.parsers.replies import STRING, named, tool
from tests.servers.vocabulary import vocabulary

pytestmark = pytest.mark.integration

TIDE = tool("tide", ["port"], strict=True, port=STRING, days={"type": "integer"})
ANSWER = compile_schema({"type": "object", "properties": {"time": STRING}, "required": ["time"]})
FAMILIES = ["hermes", "qwen-coder", "mistral", "glm", "gemma", "kimi", "harmony"]
FORMS = {family: named(family) for family in FAMILIES}
MARKERS = sorted(
    {"<|start|>", *(marker for name in FAMILIES for marker in (*FORMS[name].markers, *FORMS[name].stops))}
    - {marker for marker in FORMS["qwen-coder"].markers if "func" in marker or "param" in marker}
)


@pytest.fixture(scope="module")
def engine():
    words = vocabulary(special_tokens=tuple(MARKERS))
    tokenizer = LLTokenizer(words.tokenizer.to_str(), eos_token=words.eos)
    ids = {marker: words.tokenizer.token_to_id(marker) for marker in MARKERS}

    def allows(root, text, *, as_lark=True):
        source = print_lark(root, ids) if as_lark else Grammar(root).gbnf
        matcher = LLMatcher(tokenizer, grammar_from("grammar", source), log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        for token in [*words.encode(text), words.eos]:
            if not matcher.compute_logit_bias()[token]:
                assert not matcher.is_error(), matcher.get_error()
                return False
            matcher.consume_token(token)
        return True

    return allows


def reply_grammar(form, tools, *, required=False, answer=None):
    node, _ = form.answer_grammar(tools, required=required, parallel=True, answer=answer, extra_keys=False)
    return form.with_reasoning("possible", node)


def call(form, name, **arguments):
    return form.notation.write_calls([ToolCall("call00001", name, json.dumps(arguments))])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("required", [True, False])
def test_a_model_can_think_and_call_with_its_own_tokens(engine, family, required):
    form = FORMS[family]
    root = reply_grammar(form, [TIDE], required=required)
    thoughts = form.open_reasoning + "Hm, a < b.\nSo:" + form.close_reasoning
    good = call(form, "tide", days=2, port="St Malo")
    assert engine(root, thoughts + good)
    assert engine(root, good)
    assert not engine(root, thoughts + good, as_lark=False)
    assert not engine(root, thoughts + call(form, "tides", port="Brest"))
    assert not engine(root, thoughts + call(form, "tide", days=2))


@pytest.mark.parametrize("family", ["hermes", "harmony"])
def test_a_model_can_think_before_a_constrained_answer(engine, family):
    form = FORMS[family]
    root = reply_grammar(form, [], answer=ANSWER.grammar.root)
    start = form.open_reasoning + "Hm." + form.close_reasoning + form.output_syntax.wrapper.open
    assert engine(root, start + '{\n  "time": "noon \\u00e9 é"\n}')
    assert not engine(root, start + "Noon")
