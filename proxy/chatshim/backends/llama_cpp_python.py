"""The server of llama-cpp-python."""

import re
from collections.abc import Iterable

import aiohttp
from multidict import CIMultiDict

from chatshim.backends.base import UpstreamRequest
from chatshim.backends.common_tokens import COMMON_TOKENS
from chatshim.backends.http.client import Json
from chatshim.backends.llamacpp.native import RANDOM_SEED
from chatshim.backends.llamacpp.sanitize import sanitize_request
from chatshim.backends.openai.decoders import TextDecoder
from chatshim.backends.openai.gguf_server import GgufServer
from chatshim.errors import ApiError, BadRequest
from chatshim.grammar import portable_schema
from chatshim.plan import Plan, ServerChat
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change

_FIELDS = frozenset(
    {"top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty"}
    | {"logit_bias", "mirostat_tau", "mirostat_eta"}
)


class _RawDecoder(TextDecoder):
    def finish(self, name: str) -> None:
        super().finish(name)
        self.usage.completion += name == "stop"  # The end token has no chunk, and other servers count it.


class LlamaCppPython(GgufServer):
    capabilities = BackendCapabilities(
        "llama-cpp-python", _FIELDS, _FIELDS, takes_ids=False, closes_turns=True, shows_chat_prompts=False
    )
    takes_turns = True
    refused_headers = ("X-Request-Id",)  # It takes only a UUID.
    health_path = "/openapi.json"
    grammar_fields = frozenset({"grammar", "json_schema"})

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        return model_entry.get("owned_by") == "me"

    async def identity(self) -> object:
        # Of several models it holds only one, and does not say which.
        return self.model if self.is_only_model else None

    async def discover(self) -> ModelInfo:
        metadata = await self.read_file(self.model)  # A model with no alias is named by its path.
        info = await self.describe(metadata)
        if not await self._has_tokens(info.special_tokens):  # The path means another file on this machine.
            info = await self.describe({})
        info.added_before = await self._server_ids("")
        self.model_info = info
        if not info.special_tokens:
            info.special_tokens = await self.single_tokens(COMMON_TOKENS)
            texts = {token: text for text, token in info.special_tokens.items()}
            info.bos = texts.get(info.added_before[0]) if info.added_before else None
            info.warnings.append(
                "The model's file cannot be read from here, so only well-known control tokens and the "
                "template's are guarded."
            )
        return info

    async def _server_ids(self, text: str) -> list[int]:
        ids: list[int] = (await self.ask("/extras/tokenize", {"model": self.model, "input": text}))["tokens"]
        return ids

    async def _has_tokens(self, special: dict[str, int]) -> bool:
        sample = dict([*special.items()][-8:])
        return set(sample.values()) <= set(await self._server_ids("".join(sample)))

    async def count_on_server(self, text: str) -> int:
        return len(await self._server_ids(text))

    async def single_tokens(self, words: Iterable[str]) -> dict[str, int]:
        if self.control_tokens:
            return await super().single_tokens(words)
        added = len(self.model_info.added_before)
        return {word: ids[-1] for word in set(words) if len(ids := await self._server_ids(word)) == added + 1}

    async def hidden_tokens(self, tokens: dict[str, int]) -> frozenset[str]:
        """Finds the tokens that have no text when detokenized. Its generations lose the same ones."""
        bodies = {text: {"model": self.model, "tokens": [token]} for text, token in tokens.items()}
        replies = {text: await self.ask("/extras/detokenize", body) for text, body in bodies.items()}
        return frozenset(text for text, reply in replies.items() if not reply["text"])

    async def build_request(self, plan: Plan) -> UpstreamRequest:
        call = await super().build_request(plan)
        if not isinstance(plan.prompt, ServerChat):
            call.decoder = _RawDecoder(plan)
        return call

    def shared_fields(self, plan: Plan) -> Json:
        body = {"repeat_penalty": 1.0} | super().shared_fields(plan)  # Its default is 1.1.
        if "seed" in body:
            body["seed"] %= RANDOM_SEED
        if "top_k" in body:
            body["top_k"] = max(body["top_k"], 0)
        if "repetition_penalty" in body:
            body["repeat_penalty"] = body.pop("repetition_penalty")
        return body

    def grammar_field(self, plan: Plan) -> Json:
        return {"grammar": plan.grammar} if plan.grammar else {}

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        if not chat.add_generation_prompt:
            message = "llama-cpp-python's chat route always opens a new turn. Set `template` in the config."
            raise BadRequest(message, "messages", "unsupported_value")
        body = super().chat_body(plan, chat)
        if body.get("tool_choice") == "required" and len(body["tools"]) == 1:
            # It obeys only a named choice, for which it converts the schema, and dies of many keywords.
            function = body["tools"][0]["function"]
            parameters, _ = portable_schema(function.get("parameters") or {"type": "object"})
            body["tools"] = [{"type": "function", "function": function | {"parameters": parameters}}]
            body["tool_choice"] = {"type": "function", "function": {"name": function["name"]}}
        return body

    async def send(self, request: UpstreamRequest, headers: CIMultiDict[str]) -> aiohttp.ClientResponse:
        """Counts the prompt first. Streams have no usage, and a later count would wait for other streams."""
        body, decoder = request.body, request.decoder
        if "prompt" in body:
            decoder.usage.prompt = await self.count_on_server(body["prompt"])
        else:
            decoder.usage.prompt = await self.count_by_generating(decoder.plan)
        return await super().send(request, headers)

    async def unfinished(self, request: UpstreamRequest) -> ApiError:
        """A prompt that it refuses gets an empty stream. It says why only if asked without streaming."""
        if not request.decoder.usage.completion:
            await self.count_by_generating(request.decoder.plan)
        return await super().unfinished(request)

    def sanitize_request(self, body: Json) -> list[Change]:
        if isinstance(ids := body.get("tokens"), list):  # It dies of detokenizing an id out of range.
            self.check_ids(ids, "tokens")
        return sanitize_request(body)

    def status_of(self, details: Json, message: str, status: int | None) -> int:
        is_invalid = re.match(r"\d+ validation error", message)
        return 400 if is_invalid else super().status_of(details, message, status)
