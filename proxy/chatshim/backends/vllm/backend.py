"""Discovers a model on vLLM, and writes plans as its requests."""

import re
from contextlib import suppress

from chatshim import samples
from chatshim.backends.base import Backend, UpstreamRequest
from chatshim.backends.chat_route import chat_body
from chatshim.backends.http.client import Json
from chatshim.backends.http.errors import UpstreamError
from chatshim.backends.model_list import is_lora_adapter
from chatshim.backends.token_ids import TokenIds, Tokenized
from chatshim.backends.vllm.decoders import CompletionDecoder, VllmChatDecoder
from chatshim.backends.vllm.template_sample import render_samples
from chatshim.errors import ApiError, BadRequest
from chatshim.markers import marker_like
from chatshim.parsers.families import REASONING_FAMILIES, TOOL_FAMILIES
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt
from chatshim.profile import BackendCapabilities, ImageSupport, ModelInfo
from chatshim.request import Change

MAX_STOPS = 4
LARGEST_VOCABULARY = 300_000
CURRENT = (0, 32)
"""Earlier releases refuse a `max_tokens` that does not fit after the prompt, and may ignore `bad_words`."""
UNGATED_HARMONY = (0, 27)
"""Earlier releases apply no grammar to gpt-oss before its final channel."""
REASONING_CLOSERS = ("</think>", "[/THINK]", "</seed:think>", "<channel|>")
OPENING_MARKERS = (
    *(trigger for family in TOOL_FAMILIES.values() for trigger in family.triggers),
    *(syntax.opener for syntax in REASONING_FAMILIES.values()),
    "<|python_tag|>",
)
_GATE_WORD = "qzxj"
_ADDED_TOKENS = 8
_LIMIT_IN_ERROR = re.compile(r"min_tokens .* max_tokens=(\d+)")
_EOS_KEPT = Change.no_effect("ignore_eos", "a constrained reply must be able to end")

_FIELDS = frozenset(
    {"top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"}
    | {"ignore_eos", "min_tokens", "stop_token_ids", "allowed_token_ids", "prompt_logprobs"}
    | {"truncate_prompt_tokens", "use_beam_search", "bad_words"}
    | {"priority", "cache_salt", "length_penalty", "repetition_detection", "vllm_xargs", "truncation_side"}
    | {"return_token_ids", "return_prompt_text", "return_tokens_as_token_ids", "logprob_token_ids"}
)


class Vllm(Backend):
    capabilities = BackendCapabilities(
        "vllm",
        _FIELDS,
        _FIELDS,
        prompt_logprobs=True,
        closes_turns=True,
        adds_bos_on_request=True,
    )
    overflow = re.compile(r"maximum context length|maximum model length|max_tokens must be at least 1")
    checks_model_name = True

    _is_current = False
    _chat_limit: int | None = None

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        return model_entry.get("owned_by") == "vllm"

    async def identity(self) -> object:
        await self.ask("/health")
        settings = [self.model_entry.get(key) for key in ("root", "parent", "max_model_len")]
        return settings, await render_samples(self)

    async def discover(self) -> ModelInfo:
        version = re.findall(r"\d+", (await self._ask_optional("/version")).get("version", ""))
        release = tuple(map(int, version[:2]))
        self._is_current = release >= CURRENT
        info = await self._ask_optional("/tokenizer_info")
        wrapped = await self.ask(
            "/tokenize", {"model": self.model, "prompt": "a", "add_special_tokens": True}
        )
        root = self.model_entry.get("root") or self.model
        model_info = ModelInfo(
            fingerprint=(root.rstrip("/").rpartition("/")[2],),
            context=self.model_entry.get("max_model_len") or wrapped.get("max_model_len"),
            hub_id=await self._base_root() if is_lora_adapter(self.model_entry) else root,
            bos=_content(info.get("bos_token")),
            eos=_content(info.get("eos_token")),
            grammar_gate=await self._grammar_gate(),
            may_gate_at_answer=release < UNGATED_HARMONY,
        )
        if model_info.grammar_gate and self._is_current:  # Without a reasoning parser, the field is a 400.
            model_info.budget_fields = ("thinking_token_budget",)
        model_info.note_wrapping(wrapped["tokens"], await self.tokenize("a"))
        if added := model_info.added_before[:1]:
            model_info.bos = await self.detokenize(added) or "<s>"
        if model_info.bos and added and added[0] not in await self.tokenize(model_info.bos):
            model_info.special_tokens = {model_info.bos: added[0]}
            model_info.no_rendering = (
                "its tokenizer takes no control token from text (start it with --tokenizer-mode hf)"
            )
        else:
            model_info.special_tokens = await self.single_tokens(marker_like(await self._vocabulary(info)))
        model_info.masks_special_tokens = await self._masks_special_tokens(model_info)
        template = info.get("chat_template")
        if isinstance(template, list):
            template = {variant["name"]: variant["template"] for variant in template}
        if isinstance(template, dict):
            model_info.variants = template
        model_info.template = template.get("default") if isinstance(template, dict) else template
        try:
            sample = await self.sample_chat_tokens()
        except UpstreamError:
            raise
        except ApiError as error:
            model_info.templates_chats = error.status == 400 and "chat template" not in error.message
        else:
            model_info.images = await self._image_support()
            if model_info.context:
                self._chat_limit = await self._default_chat_limit(model_info.context - len(sample))
        return model_info

    async def _image_support(self) -> ImageSupport:
        """Offers an empty image. A model that cannot see refuses it for that reason, before reading it."""
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
        try:
            await self.chat_tokens({"messages": [{"role": "user", "content": [image]}]})
        except ApiError as error:
            if "not a multimodal model" in error.message:
                return "none"
        return "chat route"

    async def _default_chat_limit(self, room: int) -> int | None:
        """Returns the generation config's `max_new_tokens`, which only the chat route applies by default.

        No route shows it, but the refusal of a larger `min_tokens` names it. `room` is the most it can be.
        """
        body = samples.request_body(samples.chat("u")) | {"model": self.model, "min_tokens": room + 1}
        try:
            await self.ask("/v1/chat/completions", body | _constraint("choice", [_GATE_WORD]))
        except ApiError as error:
            if (found := _LIMIT_IN_ERROR.search(error.message)) and int(found[1]) < room:
                return int(found[1])
        return None

    async def _ask_optional(self, path: str) -> Json:
        try:
            answer: Json = await self.ask(path)
        except ApiError as error:
            if error.status not in (404, 502):  # Mistral's own tokenizer has no configuration to show.
                raise
            return {}
        return answer

    async def _base_root(self) -> str | None:
        """Returns the repository of a LoRA adapter's base model, whose tokenizer and template it uses."""
        entries, parent = (await self.ask("/v1/models"))["data"], self.model_entry["parent"]
        return next((entry.get("root") for entry in entries if entry["id"] == parent), None)

    async def _vocabulary(self, info: Json) -> str:
        if added := info.get("added_tokens_decoder"):
            return "\n".join(_content(token) or "" for token in added.values())
        # Most tokenizers print nothing for an id past their last, but some fail, so the end is searched for.
        texts, start, size = [], 0, LARGEST_VOCABULARY
        while size and start < LARGEST_VOCABULARY:
            try:
                texts.append(await self.detokenize(list(range(start, start + size))))
                start += size
            except ApiError as error:
                if error.status not in (400, 502):
                    raise
                size //= 2
        return "".join(texts)

    async def _grammar_gate(self) -> str | None:
        """Returns the token that ends the reasoning, if a reasoning parser holds grammars back until it."""
        closers = await self.single_tokens(REASONING_CLOSERS)
        with suppress(ApiError):  # An embedding model generates nothing.
            for closer in ("", *closers) if closers else ():
                body = {"model": self.model, "prompt": f"Hello{closer}", "max_tokens": 1, "temperature": 0}
                reply = await self.ask("/v1/completions", body | _constraint("choice", [_GATE_WORD]))
                if (text := reply["choices"][0]["text"]) and _GATE_WORD.startswith(text):
                    return closer or None
        return None

    async def _masks_special_tokens(self, model_info: ModelInfo) -> bool:
        """Detects the engine guidance, which allows a marker's token only where Lark names its id."""
        marker = next((marker for marker in OPENING_MARKERS if marker in model_info.special_tokens), None)
        if marker is None:
            return False
        token = model_info.special_tokens[marker]
        body = {"model": self.model, "prompt": f"Hello{model_info.grammar_gate or ''}", "max_tokens": 1}
        body |= {"temperature": 0, "logit_bias": {str(token): 100}, "skip_special_tokens": False}

        async def writes_marker(kind: str, value: object) -> bool:
            reply = await self.ask("/v1/completions", body | _constraint(kind, value))
            return bool(reply["choices"][0]["text"] == marker)

        with suppress(ApiError):  # An embedding model generates nothing, and other engines refuse the Lark.
            if not await writes_marker("choice", [marker]):
                return await writes_marker("grammar", f"start: <[{token}]>")
        return False

    async def text_ids(self, text: str) -> TokenIds:
        return TokenIds.read((await self.ask("/tokenize", self._tokenize_body(text), Tokenized)).tokens)

    async def tokenize_with_text(self, text: str) -> list[tuple[int, str]]:
        reply = await self.ask("/tokenize", self._tokenize_body(text) | {"return_token_strs": True})
        return list(zip(reply["tokens"], reply["token_strs"], strict=True))

    def _tokenize_body(self, text: str) -> Json:
        return {"model": self.model, "prompt": text, "add_special_tokens": False}

    async def detokenize(self, ids: list[int]) -> str:
        text: str = (await self.ask("/detokenize", {"model": self.model, "tokens": ids}))["prompt"]
        return text

    async def chat_tokens(self, body: Json) -> list[int]:
        tokens: list[int] = (await self.ask("/tokenize", {**body, "model": self.model}))["tokens"]
        return tokens

    async def build_request(self, plan: Plan) -> UpstreamRequest:
        if plan.request.n > 1 and plan.request.extra.get("use_beam_search"):
            message = "'use_beam_search' needs n: 1, since each choice is a request with a single beam."
            raise BadRequest(message, "use_beam_search", "unsupported_parameter")
        if isinstance(prompt := plan.prompt, ServerChat):
            call = UpstreamRequest(
                "/v1/chat/completions", self.chat_body(plan, prompt), VllmChatDecoder(plan)
            )
        else:
            call = await self._completion(plan, prompt)
        if plan.request.max_tokens is not None or not isinstance(prompt, ServerChat):
            call.body["max_tokens"] = await self._max_tokens(plan)
        # The server would go on, unconstrained, after the grammar's end.
        if plan.constraints and plan.constraints.binds_all and call.body.pop("ignore_eos", None):
            call.changes.append(_EOS_KEPT)
        return call

    async def _max_tokens(self, plan: Plan) -> int | None:
        """Returns the request's limit, lowered so that the server runs until its context is full."""
        request, prompt, context = plan.request, plan.prompt, self.model_info.context
        limit = request.max_tokens
        if limit is None and request.messages is not None:
            limit = self._chat_limit
        if context is None:
            return limit
        limit = context if limit is None else min(limit, context)
        if self._is_current or (request.max_tokens is not None and "truncate_prompt_tokens" in request.extra):
            return limit
        # No token is shorter than a byte, but for the few that the tokenizer adds.
        if isinstance(prompt, TextPrompt) and len(prompt.text.encode()) + _ADDED_TOKENS + limit <= context:
            return limit
        return min(limit, await self.room(plan) or limit)

    async def _completion(self, plan: Plan, prompt: Prompt) -> UpstreamRequest:
        request = plan.request
        body = self._shared_fields(plan) | await self._prompt_fields(prompt)
        if request.logprobs is not None:
            body["logprobs"] = request.logprobs
        if "bad_words" in body and not self._is_current:
            raise BadRequest(
                "'bad_words' needs vLLM 0.32 or later on this route.", "bad_words", "unsupported_parameter"
            )

        # A stop that the server applies is lost from the text, so it gets none that must be seen.
        offered = [stop for stop in plan.stops if not (plan.watches_stops and stop in request.stop)]
        special = self.model_info.special_tokens
        if ids := [special[stop] for stop in offered if stop in special]:
            body["stop_token_ids"] = [*request.extra.get("stop_token_ids", ()), *ids]
        most = MAX_STOPS if request.logprobs is None else 0
        if texts := [stop for stop in offered if stop not in special][:most]:
            body["stop"] = texts

        echoed = 0
        if plan.wants_prompt_logprobs:
            body["echo"] = True
            sent = body["prompt"]
            echoed = len(sent if isinstance(sent, str) else await self.detokenize(sent))
        elif len(ids) + len(texts) < len(plan.stops) or plan.needs_running_usage:
            body |= _STREAM_COUNTED
        elif request.stream:
            body |= _STREAM_COUNTED if plan.may_reason else _STREAM
        return UpstreamRequest("/v1/completions", body, CompletionDecoder(plan, echoed))

    async def _prompt_fields(self, prompt: Prompt) -> Json:
        if not isinstance(prompt, TextPrompt) or len(prompt.pieces) > 1:
            return {"prompt": (await self.ids(prompt)).json}
        text, model_info = prompt.pieces[0], self.model_info
        if model_info.no_rendering and text == model_info.bos:
            return {"prompt": model_info.added_before}
        # SentencePiece splits text after a written BOS differently from text after one that it adds.
        must_add = prompt.added_bos or (model_info.no_rendering and text.startswith(model_info.bos or ""))
        if must_add and model_info.added_before and not model_info.added_after and text != model_info.bos:
            return {"prompt": self.after_bos(prompt).text, "add_special_tokens": True}
        return {"prompt": text, "add_special_tokens": False}

    def _shared_fields(self, plan: Plan) -> Json:
        body = {**plan.request.extra, **plan.request.sampling, "model": self.model}
        if body.get("top_p") == 0:
            body["top_p"], body["top_k"] = 1, 1
        if plan.grammar:
            body |= _constraint("grammar", plan.grammar)
        if plan.preserved_tokens:
            body["skip_special_tokens"] = body["spaces_between_special_tokens"] = False
        return body

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        body = self._shared_fields(plan) | chat_body(plan, chat)
        body |= _STREAM_COUNTED if plan.stops or plan.parser_config or plan.needs_running_usage else _STREAM
        if chat.continue_final:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if chat.add_bos:
            body["add_special_tokens"] = True
        return body


_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
# Usage comes with every chunk: a cut stream has no last one, and a chunk may hold several tokens.
_STREAM_COUNTED = {
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
}


def _constraint(kind: str, value: object) -> Json:
    """Returns a constraint in both fields: releases before 0.11 read the first, from 0.12 the second."""
    return {f"guided_{kind}": value, "structured_outputs": {kind: value}}


def _content(token: str | Json | None) -> str | None:
    return token.get("content") if isinstance(token, dict) else token
