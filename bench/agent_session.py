"""What llama.cpp reads before each first token of an agent's session: `python -m bench.agent_session`.

The session has three tasks, each with three calls that write a file and then an answer. The client hands no
reasoning back. The model is real, and is forced to write the same replies alone and through chatshim.
Alone, the prompt is the one that the server's chat route renders, sent to its raw route, since the chat route
takes no grammar beside tools.
"""

import argparse
import asyncio
import json
import time

from bench import peers, report
from bench.forced import Step, client_session, forced_server, post, stream
from bench.upstream import MODEL
from tests.servers.process import exit_on_signals

TASKS = CALLS = 3
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "write", "description": "Write a file", "parameters": PARAMETERS},
    }
]
REASONING, ANSWER = "First I should look at what is left to do.", "The files are written."
FIRST_WORD = "First"
"""The first token that a user sees. Neither the server's chat route nor chatshim shows a marker before it."""


def qwen_3(arguments):
    call = arguments and f"<tool_call>\n{json.dumps({'name': 'write', 'arguments': arguments})}\n</tool_call>"
    return f"<think>\n{REASONING}\n</think>\n\n{call or ANSWER}"


def qwen_3_5(arguments):
    pairs = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    call = pairs and f"<tool_call>\n<function=write>\n{pairs}</function>\n</tool_call>"
    return f"{REASONING}\n</think>\n\n{call or ANSWER}"


def glm(arguments):
    pairs = "".join(
        f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in arguments.items()
    )
    return f"{REASONING}</think>{f'<tool_call>write{pairs}</tool_call>' if pairs else ANSWER}"


REPLIES = {"qwen-3": qwen_3, "qwen-3.5": qwen_3_5, "glm-4.7-flash": glm}
"""By template, how its model writes a call with these arguments, or the answer if there are none."""


def source_file(name, characters):
    functions = (
        f"def {name}_{n}(width, height):\n    return width * height + {n}\n\n" for n in range(characters)
    )
    return {"path": f"{name}.py", "content": "".join(functions)[:characters].strip()}


async def alone(client, relay, body):
    """Returns the cost of a step, and an id for its call."""
    start = time.perf_counter()
    prompt = (await post(client, relay.url + "/apply-template", body))["prompt"]
    rendering = time.perf_counter() - start
    events, seconds = await stream(client, relay.url + "/completion", {"prompt": prompt}, FIRST_WORD)
    return Step(events[-1]["timings"]["prompt_n"], rendering + seconds), f"call{len(body['messages'])}"


def through(proxy):
    async def step(client, _relay, body):
        body = body | {"model": MODEL, "stream_options": {"include_usage": True}}
        events, seconds = await stream(client, proxy.url + "/v1/chat/completions", body, FIRST_WORD)
        usage = events[-1]["usage"]
        deltas = [choice["delta"] for event in events for choice in event["choices"]]
        ids = [call["id"] for delta in deltas for call in delta.get("tool_calls", ()) if "id" in call]
        read = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        return Step(read, seconds), next(iter(ids), None)

    return step


async def session(relay, send, reply, characters):
    messages, steps = [], []
    async with client_session() as client:
        for task in range(TASKS):
            await relay.until_quiet()
            messages.append({"role": "user", "content": f"Write the three files of part {task}."})
            for arguments in [*(source_file(f"area{task}{n}", characters) for n in range(CALLS)), {}]:
                await relay.force(client, reply(arguments))
                step, call_id = await send(client, relay, {"messages": messages, "tools": TOOLS})
                steps.append(step)
                messages += turns(arguments, call_id)
    return steps


def turns(arguments, call_id):
    """What a client that drops reasoning adds to the chat after a reply."""
    if not arguments:
        return [{"role": "assistant", "content": ANSWER}]
    function = {"name": "write", "arguments": json.dumps(arguments)}
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": "Written."},
    ]


def compare(template, characters, threads):
    """Each arm has a new server, so that neither finds the other's cache."""
    options = {"slots": 1, "flags": ["--threads", threads]}
    with forced_server(template, **options) as relay:
        own = asyncio.run(session(relay, alone, REPLIES[template], characters))
    with forced_server(template, **options) as relay, peers.chatshim(relay) as proxy:
        ours = asyncio.run(session(relay, through(proxy), REPLIES[template], characters))

    rows = []
    for span, start in (("whole session", 0), ("after the first request", 1)):
        for label, field, digits in (("Tokens read", "read", 0), ("Seconds to first tokens", "seconds", 2)):
            before, after = (sum(getattr(step, field) for step in steps[start:]) for steps in (own, ours))
            rows.append(
                [f"{label}, {span}", f"{before:.{digits}f}", f"{after:.{digits}f}", f"{before / after:.1f}"]
            )
    rows.append(
        ["Tokens read at each step", *(" ".join(str(s.read) for s in steps) for steps in (own, ours)), ""]
    )
    report.table([template, "llama.cpp alone", "Through chatshim", "Ratio"], rows)


if __name__ == "__main__":
    exit_on_signals()
    parser = argparse.ArgumentParser("python -m bench.agent_session", description=__doc__)
    parser.add_argument("--template", choices=REPLIES, action="append", help="by default all")
    parser.add_argument("--characters", type=int, default=1600, help="the size of each file")
    parser.add_argument("--threads", type=int, default=2, help="the server's threads")
    given = parser.parse_args()
    for name in given.template or REPLIES:
        compare(name, given.characters, given.threads)
