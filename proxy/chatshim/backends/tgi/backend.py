"""Discovers a model on TGI, and writes plans as its requests."""

import asyncio
import operator
import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import msgspec

from chatshim.backends.base import Backend, UpstreamRequest
from chatshim.backends.chat_route import chat_body
from chatshim.backends.common_tokens import COMMON_TOKENS
from chatshim.backends.http.client import Json
from chatshim.backends.native import NativeExchange
from chatshim.backends.tgi.decoders import TgiChatDecoder, TokenDecoder
from chatshim.backends.tgi.native import Generate, sampling_fields, wire_prompt, with_plan
from chatshim.backends.tgi.sanitize import sanitize_request
from chatshim.backends.tgi.vocabulary import Vocabulary
from chatshim.backends.token_ids import TokenIds
from chatshim.concurrency.detached import run_detached
from chatshim.errors import BadRequest, ConfigError
from chatshim.plan import Plan, ServerChat
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change

_UNREAD_ON_CHAT_ROUTE = ("chat_template_kwargs", "reasoning_effort")
_STATUSES = {"validation": 400, "template_error": 400, "tool_error": 400, "overloaded": 429}


class _Id(msgspec.Struct, gc=False):
    id: int


class _Token(_Id):
    text: str


class Tgi(Backend):
    capabilities = BackendCapabilities(
        "tgi",
        frozenset({"top_k", "typical_p", "frequency_penalty", "repetition_penalty"}),
        frozenset({"frequency_penalty"}),
        grammar="regex",
        takes_ids=False,
        templates_tools=False,
        hazards=("![](",),  # Its vision models download what follows.
        harmless=("![](data:",),
    )
    native_paths = frozenset({"/", "/generate", "/generate_stream"})
    grammar_fields = frozenset({"parameters", "response_format", "instances"})
    overflow = re.compile(r"`inputs` (tokens \+|must have less than)")

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        return model_entry.get("owned_by") == model_entry["id"] and model_entry.get("created") == 0

    async def identity(self) -> object:
        await self.ask("/health")
        return await self.ask("/info")

    async def discover(self) -> ModelInfo:
        info = await self.ask("/info")
        self.max_stops: int = info["max_stop_sequences"]
        self._limits_by_default = info.get("version", "").startswith(("0.", "1.", "2."))
        model_info = self.model_info = ModelInfo(
            fingerprint=(info["model_id"], info.get("model_sha")),
            context=info["max_total_tokens"],
            hub_id=info["model_id"],
        )
        # Offsets would show the added tokens too, but a tokenizer that runs in Python gives none.
        added, wrapped = [await self.ask("/tokenize", {"inputs": text}, list[_Token]) for text in ("", "a")]
        self._has_offsets = any(token.text for token in wrapped)
        before = sum(1 for _ in takewhile(bool, map(operator.eq, added, wrapped)))
        ids = [token.id for token in added]
        model_info.added_before, model_info.added_after = ids[:before], ids[before:]
        self._vocabulary = Vocabulary(info["model_id"])
        try:
            named = await asyncio.wrap_future(run_detached(self._vocabulary.special_tokens))
        except ConfigError as error:
            named = []
            model_info.warnings.append(
                f"Only well-known control tokens and the template's are guarded. {error}"
            )
        model_info.special_tokens = await self.single_tokens([*named, *COMMON_TOKENS])
        texts = {token: text for text, token in model_info.special_tokens.items()}
        model_info.bos = texts.get(ids[0]) if before else None
        try:
            await self.sample_chat_tokens()
        except BadRequest:
            model_info.templates_chats = False
        return model_info

    async def text_ids(self, text: str) -> TokenIds:
        return TokenIds.of([token.id for token in await self._tokens_without_added(text, list[_Id])])

    async def tokenize_with_text(self, text: str) -> list[tuple[int, str]]:
        return [(token.id, token.text) for token in await self._tokens_without_added(text, list[_Token])]

    async def single_tokens(self, words: Iterable[str]) -> dict[str, int]:
        """Tokenizes each word alone if the tokenizer has no offsets, since tokens then have no text."""
        if self._has_offsets:
            return await super().single_tokens(words)
        return {word: ids[0] for word in set(words) if len(ids := await self.tokenize(word)) == 1}

    async def _tokens_without_added(self, text: str, expected: Any) -> Any:
        tokens = await self.ask("/tokenize", {"inputs": text}, expected)
        return tokens[len(self.model_info.added_before) : len(tokens) - len(self.model_info.added_after)]

    async def detokenize(self, ids: list[int]) -> str:
        return await asyncio.to_thread(self._vocabulary.decode, ids)

    async def chat_tokens(self, body: Json) -> list[int]:
        reply = await self.ask("/chat_tokenize", {**body, "model": "tgi"})
        return [token["id"] for token in reply["tokenize_response"]]

    async def build_request(self, plan: Plan) -> UpstreamRequest:
        request, prompt = plan.request, plan.prompt
        if isinstance(prompt, ServerChat):
            call = UpstreamRequest("/v1/chat/completions", self.chat_body(plan, prompt), TgiChatDecoder(plan))
            unread = [name for name in _UNREAD_ON_CHAT_ROUTE if call.body.pop(name, None)]
            call.changes = [Change.no_effect(name, "TGI's chat route does not read it") for name in unread]
            call.changes += sanitize_request(call.body)
            return call
        inputs, trim = wire_prompt(self, await self.as_text(prompt))
        is_greedy = sampling_fields(request.sampling).get("temperature") == 0
        parameters = with_plan({}, plan) | {"do_sample": not is_greedy, "details": True, **trim}
        if adapter := self._adapter(plan):
            parameters["adapter_id"] = adapter
        if request.max_tokens is None and self._limits_by_default:
            parameters["max_new_tokens"] = await self.room(plan)
        if request.logprobs:
            parameters["top_n_tokens"] = request.logprobs
        if plan.stops:
            parameters["stop"] = plan.stops[: self.max_stops]
        decoder = TokenDecoder(plan, self.model_info.eos, is_truncated=bool(trim))
        return UpstreamRequest("/generate_stream", {"inputs": inputs, "parameters": parameters}, decoder)

    def _adapter(self, plan: Plan) -> str | None:
        """Returns the LoRA adapter to ask for. TGI uses the base model for a name that it does not know."""
        name = plan.request.upstream_model
        return None if name == "tgi" else name

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        if not (chat.continue_final or chat.add_generation_prompt):
            raise BadRequest(
                "TGI's chat route always opens a new turn.", "add_generation_prompt", "unsupported_parameter"
            )
        body = {
            **plan.request.extra,
            **sampling_fields(plan.request.sampling),
            **chat_body(plan, chat),
            "model": self._adapter(plan) or "tgi",
        }
        if plan.grammar:
            body["response_format"] = {"type": "regex", "value": plan.grammar}
        for tool, declared in zip(chat.tools, body.get("tools", ()), strict=True):
            declared["function"] = tool.function | {"parameters": tool.parameters}
        for message in body["messages"]:
            _keep_calls(message)
        return body

    def sanitize_request(self, body: Json) -> list[Change]:
        return sanitize_request(body)

    def native(self, path: str, body: Json) -> NativeExchange:
        return Generate(self, self.max_stops, path, body)

    def status_of(self, details: Json, message: str, status: int | None) -> int:
        """Goes by the kind of error, since on the chat route every error in a stream claims 422."""
        if kind := details.get("error_type"):
            return _STATUSES.get(kind, status or 502)
        if status is not None:
            return status
        if "overloaded" in message:
            return 429
        return 400 if message.startswith(("Input validation", "Template", "Tool")) else 502


def _keep_calls(message: Json) -> None:
    """Moves a turn's calls into its text, since TGI prints them only if the turn has no `content`."""
    if "tool_calls" in message and isinstance(message["content"], str) and (text := message.pop("content")):
        message["content"] = f"{text}\n{msgspec.json.encode(message.pop('tool_calls')).decode()}"
