"""Writes plans as requests to a server of which only OpenAI's API is known."""

import re
from contextlib import suppress
from typing import ClassVar

import aiohttp
import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict

from chatshim.backends.base import Backend, NoTokenizer, UpstreamRequest
from chatshim.backends.chat_route import PrefillRepeatingDecoder, chat_body
from chatshim.backends.common_tokens import COMMON_TOKENS
from chatshim.backends.http.client import Json
from chatshim.backends.http.errors import UpstreamError
from chatshim.backends.openai.decoders import TextDecoder
from chatshim.errors import ApiError
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change

_FIELDS = frozenset(
    {"presence_penalty", "frequency_penalty", "logit_bias", "top_k", "min_p", "repetition_penalty"}
)
_HINTS = frozenset({"user", "metadata", "store", "service_tier", "verbosity", "prompt_cache_key"})
_NOT_GUARANTEED = (
    "The server is known only as OpenAI-compatible, so this is not guaranteed: the template and BOS that the "
    "model sees, that a long prompt is not cut, that a final assistant turn is continued, and that "
    "/v1/completions is raw. Only well-known control tokens are guarded. JSON and forced calls are validated "
    "and retried, but held to no grammar of chatshim's."
)
_AS_SYSTEM = Change("developer-role", "Developer turns became system turns, which every server takes.")
_BLAMES_SCHEMA = re.compile("schema|format|grammar", re.IGNORECASE)


class OpenAi(Backend):
    capabilities = BackendCapabilities(
        "openai",
        _FIELDS,
        _FIELDS | _HINTS,
        grammar="schema_hint",
        takes_ids=False,
        has_raw_route=False,
        shows_chat_prompts=False,
    )
    keep_alive = False  # A server may close a socket that it has offered to keep, as llama.cpp does.
    overflow = re.compile(r"context (length|size|window)|available context|(prompt|input) is too long")
    schema_field: ClassVar[str] = "response_format"
    """The request field that holds the reply's JSON Schema."""

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        return True

    async def identity(self) -> object:
        return self.model

    async def discover(self) -> ModelInfo:
        entry = self.model_entry
        context = entry.get("max_model_len") or entry.get("context_length")
        return ModelInfo(
            fingerprint=(),
            context=context if isinstance(context, int) else None,
            assumed_tokens=COMMON_TOKENS,
            warnings=[_NOT_GUARANTEED],
        )

    async def build_request(self, plan: Plan) -> UpstreamRequest:
        request, prompt = plan.request, plan.prompt
        if isinstance(prompt, ServerChat):
            body = self.chat_body(plan, prompt)
            changes = [_AS_SYSTEM] if any(turn.role == "developer" for turn in prompt.messages) else []
            return UpstreamRequest("/v1/chat/completions", body, PrefillRepeatingDecoder(plan), changes)
        body = self.shared_fields(plan) | {"prompt": await self.wire_prompt(prompt), "stream": True}
        body |= {"max_tokens": request.max_tokens, "stream_options": {"include_usage": True}}
        if request.logprobs is not None:
            body["logprobs"] = max(request.logprobs, 1)
        return UpstreamRequest("/v1/completions", body, TextDecoder(plan))

    async def wire_prompt(self, prompt: Prompt) -> str | list[int]:
        return prompt.text if isinstance(prompt, TextPrompt) else prompt.ids

    def shared_fields(self, plan: Plan) -> Json:
        """Returns the fields that the chat route and the raw route share."""
        # Stops are left out: servers limit their number, match them in reasoning, or lose text to them.
        body = {**plan.request.extra, **plan.request.sampling, "model": self.model}
        if body.get("seed") == -1:
            del body["seed"]
        return body | self.grammar_field(plan)

    def grammar_field(self, plan: Plan) -> Json:
        """Returns the request field, if any, that asks the server to enforce the plan's constraints."""
        if not plan.grammar or (plan.constraints and plan.constraints.call_required):
            return {}
        named = {"name": "answer", "schema": msgspec.json.decode(plan.grammar)}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        body = self.shared_fields(plan) | chat_body(plan, chat)
        for turn in body["messages"]:
            if turn["role"] == "developer":
                turn["role"] = "system"
        if chat.continue_final and plan.request.continue_final_message:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if chat.tools and (forced := plan.request.forced_tool):  # Some take `tool_choice` only as a string.
            body["tools"] = [tool for tool in body["tools"] if tool["function"]["name"] == forced]
            body["tool_choice"] = "required"
        return body

    async def send(self, request: UpstreamRequest, headers: CIMultiDict[str]) -> aiohttp.ClientResponse:
        """Asks again without the schema if the server refuses it. The reply is validated in any case."""
        try:
            return await super().send(request, headers)
        except ApiError as error:
            if not (_BLAMES_SCHEMA.search(error.message) and request.body.pop(self.schema_field, None)):
                raise
        return await super().send(request, headers)

    async def count_prompt(self, plan: Plan) -> int:
        with suppress(NoTokenizer):
            return await super().count_prompt(plan)
        try:
            return await self.count_by_generating(plan)
        except (UpstreamError, LookupError, TypeError) as error:
            raise NoTokenizer(self) from error

    async def count_by_generating(self, plan: Plan) -> int:
        """Has the server generate one token, unstreamed, to learn how long the prompt is."""
        shortest = replace(plan, request=replace(plan.request, max_tokens=1, logprobs=None), grammar=None)
        call = await self.build_request(shortest)
        call.body.pop("stream_options", None)
        call.decoder.read(await self.ask(call.path, call.body | {"stream": False}, Json))
        return call.decoder.usage.prompt
