from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from chatshim.errors import ApiError, ConfigError
from chatshim.templates import Template

MESSAGES = [
    {"role": "user", "content": " Hi <b> é ", "items": "shadowed"},
    {"role": "assistant", "content": "Yo"},
]
DATA = {"b": [1, 2.5, 1e30, 10**30, None, True, {}, []], "a": {"é": '<"\n\u2028>'}}
FOREVER = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
DOUBLING = "{% set ns = namespace(s='ab') %}{% for _ in range(99) %}{% set ns.s = STEP %}{% endfor %}"


def render(source, messages=MESSAGES, **options):
    return Template(source, name="sample.jinja", bos_token="<s>").render(messages, **options)


@pytest.mark.parametrize(
    "source",
    [
        "  {% for m in messages %}\n  {{ m.role }}:{{ m['content'] | trim }}\n  {% endfor %}\n",
        "a\r\nb{{ 'c\r\nd' }}",
        "{{ bos_token }}{{ tools }}{{ documents }}{{ add_generation_prompt }}{{ unknown }}",
        "{{ data | tojson }}{{ data | tojson(indent=2) }}{{ data | tojson(indent=0) }}",
        "{{ data | tojson(ensure_ascii=true, sort_keys=true, indent=4) }}",
        "{{ data | tojson(separators=[',', ':'], indent=1) }}{{ [nan, '\\ud800'] | tojson(indent=2) }}",
        "{{ messages[0].items is callable }}{{ messages[0]['items'] }}{{ messages[1]['items'] is callable }}",
        "{{ messages[0].nope is defined }}{{ messages[0]['nope'] is defined }}{{ data.pop is defined }}",
        "{{ data.__class__ }}{{ ''.__class__ }}{{ data['__class__'] }}{{ namespace()._values }}",
        "{% for m in messages %}{{ loop.index0 }}{{ loop.last }}{{ loop['first'] }}{% break %}{% endfor %}",
        "{% for m in messages if m.role != 'user' %}{{ m.content }}{% else %}none{% endfor %}",
        "{% for x in data.b recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
        "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
        "{% set ns = namespace({'a': 1}, self=2) %}{% set ns.a = ns.a + ns['self'] %}{{ ns.a }}{{ ns.b }}",
        "{% macro f(a, b=data.a) %}{{ a }}{{ b }}{{ caller() }}{% endmacro %}{% call f(1) %}c{% endcall %}",
        "{% set text %}a{{ 1 }}{% endset %}{{ text }}{% block b %}{{ messages[1].role }}{% endblock %}",
        "{{ '%s-%03d' % ('a', 7) }}{{ '{}:{x:>4}'.format(1, x=2) }}{{ '=' * 3 }}{{ 2 ** 8 % 7 }}",
        "{{ data.b | join(', ') | replace('1', 'x') | indent(2) | center(70) }}{{ '-'.join(['a', 'b']) }}",
        "{{ messages | map(attribute='role') | map('replace', 's', 'z') | batch(2) | list }}",
        "{{ dict(a=1) }}{{ dict.fromkeys('ab') }}{{ strftime_now('%Y') }}{{ cycler(1, 2).next() }}",
    ],
)
def test_renders_as_transformers_does(source):
    variables = {"data": DATA, "nan": float("nan")}
    expected, _ = render_jinja_template(
        [MESSAGES], chat_template=source, add_generation_prompt=True, bos_token="<s>", **variables
    )
    assert render(source, variables=variables) == expected[0]


def test_the_tool_use_variant_is_for_chats_with_tools():
    template = Template("plain", name="sample", variants={"tool_use": "tools", "rag": "{% broken"})
    assert (template.render(MESSAGES), template.render(MESSAGES, tools=[{}])) == ("plain", "tools")


def test_variables_cannot_replace_messages_tools_or_functions():
    source = (
        "{{ messages | length }} {{ tools }} {{ range(2) | list }} {{ add_generation_prompt }} {{ mood }}"
    )
    variables = dict.fromkeys(("messages", "tools", "range", "add_generation_prompt", "mood"), "x")
    assert render(source, variables=variables) == "2 None [0, 1] True x"


def test_a_template_may_change_what_it_made_and_parse_json():
    source = """{% set seen = [] %}{% set _ = seen.append('{"a": 1}' | from_json) %}{{ seen }}"""
    template = Template(source, name="sample")
    assert [template.render([]), template.render([])] == ["[{'a': 1}]"] * 2


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{{ raise_exception('No thanks') }}", "No thanks"),
        ("{{ 1 + 'a' }}", "unsupported operand"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ messages[0].update(role='x') }}", "unsafe"),
        ("{{ [messages][0].append(1) }}", "unsafe"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ '{0.__class__.__mro__}'.format(1) }}", "unsafe"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursed too deeply"),
        (FOREVER.replace("BODY", ""), "did not finish within 0.5 s"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}", "did not finish"),
        (FOREVER.replace("BODY", "x" * 100), "built a value"),
        ("{% set text %}" + FOREVER.replace("BODY", "x" * 100) + "{% endset %}", "built a value"),
        *((DOUBLING.replace("STEP", step), "built a value") for step in ("ns.s + ns.s", "(ns.s ~ ns.s)[:]")),
        (DOUBLING.replace("STEP", "ns.s.replace('a', ns.s)"), "built a value"),
        ("{% macro f(s) %}{{ f(s + s) }}{% endmacro %}{{ f('ab') }}", "built a value"),
        *(
            ("{{ " + expression + " }}", "built a value")
            for expression in (
                "'a' * 10 ** 9",
                "['a' * 9999] * 99999",
                "9 ** (9 ** 9)",
                "'a' | center(999999999)",
                "'a'.ljust(999999999)",
                "'%999999999d' % 1",
                "'{:>999999999}'.format(1)",
                "'%*d' % (999999999, 1)",
                "range(99999) | join('a' * 9999)",
            )
        ),
    ],
)
def test_a_template_that_fails_or_runs_away_is_a_400_naming_it(source, reason):
    with ThreadPoolExecutor(1) as thread, pytest.raises(ApiError) as caught:
        thread.submit(render, source).result()
    assert caught.value.status == 400
    assert "sample.jinja" in caught.value.message
    assert reason in caught.value.message


def test_the_budget_grows_with_the_input():
    text = "word " * 1_000_000
    source = "{% set text = messages[0].content + '!' %}{{ text }}"
    assert render(source, [{"role": "user", "content": text}]) == text + "!"


@pytest.mark.parametrize(
    ("source", "where"),
    [("a\n{% if %}", "line 2"), ("\n\n{{ a | nope }}", "line 3"), ("{% break %}", "cannot be compiled")],
)
def test_a_syntax_error_names_the_template_and_line(source, where):
    with pytest.raises(ConfigError, match=f"sample.jinja.*{where}"):
        render(source)
