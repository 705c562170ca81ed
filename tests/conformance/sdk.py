"""Asks through the official SDK, checks the form of what comes back, and folds a stream into a whole."""

from collections import defaultdict
from dataclasses import dataclass, field

import openai

from tests.conformance.openai_api import conforms

MODEL_NAME = "gpt-3.5-turbo-0125"


@dataclass
class Choice:
    text: str = ""
    finish: str | None = None
    role: str | None = None
    logprobs: dict = field(default_factory=lambda: defaultdict(list))

    def add(self, part):
        assert self.finish is None, "a choice went on after its finish"
        message = part.get("message") or part.get("delta") or {}
        self.text += part.get("text") or message.get("content") or ""
        self.role = self.role or message.get("role")
        self.finish = part["finish_reason"]
        for name, values in (part.get("logprobs") or {}).items():
            self.logprobs[name] += values or []


@dataclass
class Outcome:
    choices: list[Choice]
    usage: dict | None

    @property
    def texts(self):
        return [choice.text for choice in self.choices]


def client_for(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def ask(client, **body):
    """A chat if the body has messages, else a completion. The body is sent as it stands."""
    chat, streamed = "messages" in body, bool(body.get("stream"))
    body = {"model": MODEL_NAME} | body
    required = {"messages": body["messages"]} if chat else {"prompt": body.get("prompt", openai.omit)}
    route = client.chat.completions if chat else client.completions
    reply = route.create(model=body["model"], stream=streamed or openai.omit, **required, extra_body=body)
    parts = [
        conforms(part.to_dict(warnings=False), streamed=streamed) for part in (reply if streamed else [reply])
    ]

    assert {part["model"] for part in parts} == {body["model"]}
    assert len({part["id"] for part in parts}) == 1
    choices = defaultdict(Choice)
    for part in parts:
        for choice in part["choices"]:
            choices[choice["index"]].add(choice)
    assert choices and sorted(choices) == list(range(len(choices)))
    assert all(
        choice.finish and choice.role == ("assistant" if chat else None) for choice in choices.values()
    )

    *earlier, last = parts
    wants_usage = not streamed or bool((body.get("stream_options") or {}).get("include_usage"))
    assert all(part["choices"] and not part.get("usage") for part in earlier)
    usage = last.get("usage")
    assert bool(usage) == wants_usage
    assert bool(last["choices"]) != (streamed and wants_usage)
    assert not usage or usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    return Outcome([choices[index] for index in sorted(choices)], usage)
