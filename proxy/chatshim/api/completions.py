"""The codec for `/v1/completions`."""

from itertools import accumulate
from typing import Annotated, Any

from msgspec import Meta

from chatshim.api.body import Json, checked
from chatshim.api.choices import ChoicesCodec
from chatshim.api.fields import SharedFields, TopLogprobs, read_fields
from chatshim.errors import BadRequest
from chatshim.events import Echo, Event, Finish, Logprob, Reasoning, Reply, Text

DEFAULT_MAX_TOKENS = 16
"""OpenAI's default on this route."""

_TokenIds = list[Annotated[int, Meta(ge=0, lt=2**31)]]


class _CompletionFields(SharedFields):
    prompt: str | list[Any] = ""
    suffix: str | None = None
    echo: bool = False
    logprobs: TopLogprobs | bool | None = None


class CompletionsCodec(ChoicesCodec):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: Json, defaults: Json) -> None:
        fields, request = read_fields(body, _CompletionFields, defaults, DEFAULT_MAX_TOKENS)
        if "prompt" not in body and body.get("messages"):
            raise BadRequest("This route takes 'prompt'; send 'messages' to /v1/chat/completions.", "prompt")
        request.prompts = _read_prompts(fields.prompt)
        request.suffix = fields.suffix
        request.echo = fields.echo
        if fields.logprobs is not None and fields.logprobs is not False:
            request.logprobs = int(fields.logprobs)
        self._offsets: dict[int, int] = {}
        super().__init__(request, bool(fields.stream_options.include_usage))

    @property
    def _reasoning_key(self) -> str:
        return "reasoning" if self.reasoning_field == "reasoning" else "reasoning_content"

    def _choice(self, reply: Reply) -> Json:
        choice = {"text": reply.echo + reply.text, "finish_reason": reply.reason}
        if reasoning := reply.reasoning:
            choice[self._reasoning_key] = reasoning
        return choice

    def _delta(self, event: Event | None) -> Json:
        match event:
            case Text(text) | Echo(text):
                return {"text": text}
            case Reasoning(text):
                return {"text": "", self._reasoning_key: text}
            case Finish(reason):
                return {"text": "", "finish_reason": reason}
        return {"text": ""}

    def _logprobs(self, index: int, logprobs: list[Logprob]) -> Json:
        tokens = [entry.token for entry in logprobs]
        *offsets, self._offsets[index] = accumulate(map(len, tokens), initial=self._offsets.get(index, 0))
        return {
            "tokens": tokens,
            "token_logprobs": [entry.logprob for entry in logprobs],
            "top_logprobs": [_top_logprobs(entry) for entry in logprobs],
            "text_offset": offsets,
        }


def _top_logprobs(entry: Logprob) -> dict[str, float | None] | None:
    """Returns the likeliest tokens' logprobs. As at OpenAI, the chosen token is always among them."""
    if entry.logprob is None:
        return None
    return {entry.token: entry.logprob} | {other.token: other.logprob for other in entry.top or ()}


def _read_prompts(prompt: str | list[Any]) -> list[str | list[int]]:
    if isinstance(prompt, str):
        return [prompt]
    if not prompt or [] in prompt:
        message = "'prompt' holds an empty list. To start a new document, send an empty string."
        raise BadRequest(message, "prompt", "empty_array")
    if isinstance(prompt[0], str):
        return [*checked(prompt, list[str], "prompt")]
    if isinstance(prompt[0], list):
        return [*checked(prompt, list[_TokenIds], "prompt")]
    return [checked(prompt, _TokenIds, "prompt")]
