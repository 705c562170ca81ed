"""Asks chatshim, and folds a whole reply or a stream into one value that can be compared."""

import json
from dataclasses import dataclass, field

from tests.conformance.openai_api import conforms

QUESTION = [{"role": "user", "content": "Tide at Brest?"}]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "r", "strict": True, "schema": schema}}


def as_tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def named(name):
    return {"type": "function", "function": {"name": name}}


@dataclass
class Answer:
    text: str = ""
    reasoning: str = ""
    raw_calls: list = field(default_factory=list)
    finish: str | None = None
    error: dict | None = None
    status: int = field(default=200, compare=False)
    usage: dict | None = field(default=None, compare=False)
    ids: list = field(default_factory=list, compare=False)
    rules: str = field(default="", compare=False)
    fragments: int = field(default=0, compare=False)
    """How many pieces the calls' arguments came in."""

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]

    def add(self, choice):
        assert self.finish is None, "the choice went on after its finish"
        part = choice.get("message") or choice.get("delta") or choice
        assert part.get("reasoning", part.get("reasoning_content")) == part.get("reasoning_content")
        self.text += part.get("content") or part.get("text") or ""
        self.reasoning += part.get("reasoning_content") or ""
        self.finish = choice["finish_reason"]
        for call in part.get("tool_calls") or ():
            index = call["index"] if "delta" in choice else len(self.raw_calls)
            if index == len(self.raw_calls):
                assert call["type"] == "function"
                assert call["id"] not in ("", *self.ids)
                self.ids.append(call["id"])
            else:
                assert (index, set(call)) == (len(self.raw_calls) - 1, {"index", "function"})
            self.add_call(index, call["function"])
        if "function_call" in part:
            self.add_call(0, part["function_call"])

    def add_call(self, index, function):
        assert ("name" in function) == (index == len(self.raw_calls))
        if "name" in function:
            self.raw_calls.append([function["name"], ""])
        self.raw_calls[index][1] += function["arguments"]
        self.fragments += bool(function["arguments"])


async def ask(chatshim, **body):
    """A completion if the body has a prompt, else a chat."""
    path = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
    body = body if "prompt" in body else {"messages": QUESTION} | body
    if body.get("stream"):
        body["stream_options"] = {"include_usage": True}
    reply = await chatshim.post(path, body)
    streamed = bool(body.get("stream")) and reply.status == 200
    answer = Answer(status=reply.status, rules=reply.headers.get("x-chatshim-changes", ""))
    for part in reply.events if streamed else [reply.json]:
        conforms(part, streamed=streamed)
        answer.error, answer.usage = part.get("error"), part.get("usage")
        for choice in part.get("choices", ()):
            answer.add(choice)
    assert bool(answer.finish) != bool(answer.error)
    return answer


async def ask_both_ways(chatshim, server, *scripts, **body):
    """The streamed answer, which must equal the whole one, with the model writing each script in turn."""
    answers = []
    for stream in (False, True):
        server.generations.clear()
        for script in scripts:
            server.script(script)
        answers.append(await ask(chatshim, stream=stream, **body))
        assert not server.scripts, answers
    assert answers[0] == answers[1]
    return answers[1]
