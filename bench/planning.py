"""CPU time of planning a chat with 10 tools, against the bare render of its template.

Run `python -m bench.planning [FILE.jinja ...]`. With no files it takes the published templates in
`../shared`, else the built-in ones.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median

from chatshim import policy
from chatshim.request import Message, Request, Tool, ToolCall
from chatshim.templates import BUILT_IN, ChatFormat, Template, load_template
from tests.corpus import SHARED
from tests.policy.local_model import LocalModel

TURNS, TOOLS = 40, 10
MAX_RATIO, MAX_GROWTH = 1.5, 12
ROUNDS, ROUND_SECONDS = 9, 0.002
TEXT = "The tide at Brest turns at five past two, so leave the harbour before noon if you can. " * 3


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
    start, runs = time.thread_time(), 0
    while (spent := time.thread_time() - start) < ROUND_SECONDS:
        job()
        runs += 1
    return spent / runs


def measure(template):
    """The best times of the render, the plan, and the plan of ten times the turns, taken in turn."""
    controls = [*ChatFormat(template).markers, "<s>", "</s>"]
    profile = LocalModel(template, controls).profile(tool_format="hermes")
    templating, request, longer = profile.templating, chat(TURNS), chat(10 * TURNS)
    fitted = templating.chat.fit(request.messages, request.tools, templating.reply.notation)
    jobs = [
        lambda: template.render(fitted.messages, tools=fitted.tools, variables=fitted.variables),
        lambda: policy.plan(request, profile),
        lambda: policy.plan(longer, profile),
    ]
    rounds = [[seconds(job) for job in jobs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)], templating.chat.lists_tools


def main(specs=()):
    specs = specs or sorted((SHARED / "data/chat-templates").glob("*.jinja")) or BUILT_IN
    groups = {True: [], False: []}
    for spec in specs:
        source = load_template(str(spec)).source
        times, lists_tools = measure(
            Template(source, name=Path(spec).stem, bos_token="<s>", eos_token="</s>")
        )
        groups[lists_tools].append(times)

    print(
        f"| Templates | Render, µs | Plan, µs | Plan ÷ render | Within {MAX_RATIO} "
        f"| {10 * TURNS} ÷ {TURNS} turns | Within {MAX_GROWTH} |\n|---|---|---|---|---|---|---|"
    )
    for lists_tools, rows in groups.items():
        if rows:
            renders, plans, _ = zip(*rows, strict=True)
            ratios = [plan / render for render, plan, _ in rows]
            growths = [longer / plan for _, plan, longer in rows]
            print(
                f"| {len(rows)} that {'list' if lists_tools else 'do not list'} tools "
                f"| {median(renders) * 1e6:.0f} | {median(plans) * 1e6:.0f} "
                f"| {spread(ratios, MAX_RATIO)} | {spread(growths, MAX_GROWTH)} |"
            )


def spread(ratios, limit):
    return f"{median(ratios):.2f} (worst {max(ratios):.2f}) | {sum(ratio <= limit for ratio in ratios)}"


if __name__ == "__main__":
    main(sys.argv[1:])
