"""CPU time of planning a chat with 10 tools, against the bare render of its template.

Run `python -m bench.planning [FILE.jinja ...]`. With no files it takes the published templates in
`../shared`, else the built-in ones.
"""

import json
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template

from chatshim import policy
from chatshim.request import Message, Request, Tool, ToolCall
from chatshim.templates import BUILT_IN, ChatFormat, Template, load_template
from tests.corpus import SHARED
from tests.policy.local_model import LocalModel

TURNS, TOOLS = 40, 10
MAX_RATIO, MAX_GROWTH = 1.5, 12
ROUNDS, ROUND_SECONDS = 5, 0.002
TEXT = "The tide at Brest turns at five past two, so leave the harbour before noon if you can. " * 3


class Times(NamedTuple):
    plan: float
    render: float
    long_plan: float
    long_render: float
    stock_render: float | None = None
    """None if transformers cannot render the chat."""


def tool(number):
    properties = {
        "port": {"type": "string", "description": "The name of a harbour."},
        "days": {"type": "integer", "description": "How far ahead to look."},
        "unit": {"type": "string", "description": "For heights.", "enum": ["m", "ft"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["port"]}
    return Tool({"name": f"tide_{number}", "description": "The next high tides.", "parameters": parameters})


def chat(turns):
    """In every ten turns there is one tool call with its result."""
    messages = [Message("system", "Be brief.")]
    for number in range(turns // 10):
        call = ToolCall(f"call{number:05}", "tide_0", json.dumps({"port": "Brest", "days": number}))
        messages += [Message("user", TEXT), Message("assistant", tool_calls=(call,))]
        messages += [Message("tool", TEXT, tool_call_id=call.id), Message("assistant", TEXT)]
        messages += [Message("user", TEXT), Message("assistant", TEXT)] * 3
    return Request(messages=messages[:-1], tools=[tool(number) for number in range(TOOLS)])


def seconds(job):
    job()  # The job before has emptied the processor's caches.
    start, runs = time.thread_time(), 0
    while (spent := time.thread_time() - start) < ROUND_SECONDS:
        job()
        runs += 1
    return spent / runs


def measure(template):
    """Best times, taken in turn: the plan and the bare render of the chat, then of ten times its turns.

    Last comes the render by the precompiled template that transformers uses.
    """
    profile = LocalModel(template, [*ChatFormat(template).markers, "<s>", "</s>"]).profile(
        tool_format="hermes"
    )
    chat_format, notation = profile.templating.chat, profile.templating.reply.notation
    jobs = []
    for request in (chat(TURNS), chat(10 * TURNS)):
        fitted = chat_format.fit(request.messages, request.tools, notation)
        jobs.append(partial(policy.plan, request, profile))
        jobs.append(partial(template.render, fitted.messages, tools=fitted.tools, variables=fitted.variables))
    fitted = chat_format.fit(chat(TURNS).messages, chat(TURNS).tools, notation)
    variables = {**template.special_tokens, **fitted.variables, "add_generation_prompt": True}
    stock = _compile_jinja_template(template.source)
    stock_render = partial(stock.render, messages=fitted.messages, tools=fitted.tools, **variables)
    with suppress(TemplateError):
        stock_render()
        jobs.append(stock_render)
    rounds = [[seconds(job) for job in jobs] for _ in range(ROUNDS)]
    return Times(*map(min, zip(*rounds, strict=True))), chat_format.lists_tools


def spread(ratios, limit):
    within = sum(ratio <= limit for ratio in ratios)
    return f"{median(ratios):.2f}, worst {max(ratios):.1f}; {within} within {limit}"


def main(specs=()):
    specs = specs or sorted((SHARED / "data/chat-templates").glob("*.jinja")) or BUILT_IN
    groups = {}
    for spec in specs:
        source = load_template(str(spec)).source
        times, lists_tools = measure(
            Template(source, name=Path(spec).stem, bos_token="<s>", eos_token="</s>")
        )
        groups.setdefault("list tools" if lists_tools else "do not list tools", []).append(times)

    growth = f"{10 * TURNS} ÷ {TURNS} turns"
    ratios = f"Plan ÷ render | Plan ÷ transformers' render | Plan, {growth} | Render, {growth}"
    print(f"| Templates | Render, µs | {ratios} |")
    print("|---" * 6 + "|")
    for label, rows in sorted(groups.items(), reverse=True):
        print(
            f"| {len(rows)} that {label} | {median(row.render for row in rows) * 1e6:.0f} "
            f"| {spread([row.plan / row.render for row in rows], MAX_RATIO)} "
            f"| {spread([row.plan / row.stock_render for row in rows if row.stock_render], MAX_RATIO)} "
            f"| {spread([row.long_plan / row.plan for row in rows], MAX_GROWTH)} "
            f"| {spread([row.long_render / row.render for row in rows], MAX_GROWTH)} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
