"""How many BFCL tasks a real model gets right, through chatshim and on the server alone.

Run `python -m bench.accuracy URL`, where the server at URL runs a SmolLM2 Instruct model. The runs are:

  tools        the task's functions as `tools`, through chatshim
  tools-alone  the same in the system prompt from the model card, on the server alone
  json         the right function's parameters as `response_format`, through chatshim
  json-alone   the same on the server alone
"""

import argparse
import asyncio
import contextlib
import json
import re
import tempfile
from functools import cache
from pathlib import Path

import aiohttp
import jinja2
from huggingface_hub import hf_hub_download

from bench import bfcl
from bench.report import table
from tests.servers.process import exit_on_signals
from tests.servers.proxy import chatshim_process

CARD = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""The one size whose model card has a prompt for tools."""
TOKENS_PER_CALL = 128


class Tools:
    categories = bfcl.CATEGORIES

    def request(self, task):
        return {"messages": task.messages, "tools": task.tools}

    def calls(self, task, message):
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        return [(function["name"], json.loads(function["arguments"])) for function in functions]


class CardPrompt(Tools):
    """Asks for calls and reads them as the model card's example does."""

    def request(self, task):
        system = card_template().render(tools=json.dumps(task.tools))
        return {"messages": [{"role": "system", "content": system}, *task.messages]}

    def calls(self, task, message):
        listed = re.search(r"<tool_call>(.*?)(</tool_call>|$)", message["content"], re.DOTALL)
        return [(call["name"], call["arguments"]) for call in json.loads(listed[1])] if listed else []


class ResponseFormat:
    categories = ("simple_python", "multiple")

    def request(self, task):
        ((name, _),) = task.expected
        form = {"name": name, "schema": task.functions[name]["parameters"]}
        return {"messages": task.messages, "response_format": {"type": "json_schema", "json_schema": form}}

    def calls(self, task, message):
        ((name, _),) = task.expected
        return [(name, json.loads(message["content"]))]


RUNS = {
    "tools": Tools(),
    "tools-alone": CardPrompt(),
    "json": ResponseFormat(),
    "json-alone": ResponseFormat(),
}


@cache
def card_template():
    card = Path(hf_hub_download(CARD, "README.md")).read_text(encoding="utf-8")
    return jinja2.Template(re.search(r'system_prompt = Template\("""(.*?)"""\)', card, re.DOTALL)[1])


def is_right(run, task, reply):
    """An error is wrong, and so is a call that cannot be read, even where no call is expected."""
    try:
        return task.is_solved_by(run.calls(task, reply["choices"][0]["message"]))
    except (KeyError, TypeError, ValueError):
        return False


async def replies_to(tasks, run, url, folder, parallel):
    """Each task's reply, from its file in `folder` if an earlier run left one."""
    folder.mkdir(parents=True, exist_ok=True)
    connector = aiohttp.TCPConnector(limit=parallel, force_close=True)

    async def reply_to(task):
        path = folder / f"{task.id}.json"
        if not path.exists():
            settings = {"temperature": 0, "max_tokens": TOKENS_PER_CALL * max(len(task.expected), 1)}
            async with session.post(f"{url}/v1/chat/completions", json=run.request(task) | settings) as reply:
                if reply.status >= 500:
                    raise RuntimeError(f"{task.id}: {await reply.text()}")
                path.write_bytes(await reply.read())
        return json.loads(path.read_bytes())

    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        return await asyncio.gather(*map(reply_to, tasks))


def figures(run, tasks, replies):
    """A row of the table: the right answers in each category and in all, and the tokens spent."""
    right = [task.category for task, reply in zip(tasks, replies, strict=True) if is_right(run, task, reply)]
    by_category = [right.count(name) if name in run.categories else "" for name in bfcl.CATEGORIES]
    usages = [reply["usage"] for reply in replies if "usage" in reply]
    tokens = [sum(usage[key] for usage in usages) for key in ("prompt_tokens", "completion_tokens")]
    return [*by_category, f"{len(right)} of {len(tasks)}", "{:,} + {:,}".format(*tokens)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--tasks", type=int, default=100, help="for each run, divided among its categories")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many tasks, for another sample")
    parser.add_argument("--chatshim", metavar="URL", help="use this chatshim, such as an older release")
    parser.add_argument("--replies", type=Path, help="keep the replies in this folder, and reuse those in it")
    parser.add_argument("--parallel", type=int, default=8)
    options = parser.parse_args()

    exit_on_signals()
    with contextlib.ExitStack() as stack:
        chatshim = options.chatshim or stack.enter_context(chatshim_process(options.url)).url
        folder = options.replies or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rows = []
        for name in options.runs:
            run, url = RUNS[name], options.url if name.endswith("-alone") else chatshim
            tasks = bfcl.sample(options.tasks, run.categories, options.skip)
            replies = asyncio.run(replies_to(tasks, run, url, folder / name, options.parallel))
            rows.append([name, *figures(run, tasks, replies)])
    table(["Run", *bfcl.CATEGORIES, "Right", "Prompt + completion tokens"], rows)


if __name__ == "__main__":
    main()
