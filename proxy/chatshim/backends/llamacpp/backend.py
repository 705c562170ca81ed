"""Discovers a model on llama.cpp, and writes plans as its requests."""

import re
from functools import cached_property
from urllib.parse import quote

from chatshim.backends.base import Backend, UpstreamRequest
from chatshim.backends.chat_route import chat_body
from chatshim.backends.http.client import Json, parse
from chatshim.backends.llamacpp import budget, flags, images
from chatshim.backends.llamacpp.decoders import CompletionDecoder, LlamaChatDecoder
from chatshim.backends.llamacpp.native import Completion, sampling_fields, wire_prompt
from chatshim.backends.llamacpp.sanitize import defuse, sanitize_request
from chatshim.backends.llamacpp.scores import PromptScorer
from chatshim.backends.native import NativeExchange
from chatshim.backends.token_ids import TokenIds, Tokenized
from chatshim.errors import ApiError, BadRequest
from chatshim.events import Logprob
from chatshim.markers import marker_like
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change

MAX_PRESERVED = 300
"""The server's work grows with `preserved_tokens`. Beyond this many, we restore their text by id."""
VOCABULARY_PAGE = 16_384

_FIELDS = frozenset(
    {"top_k", "min_p", "typical_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}
    | {"logit_bias", "ignore_eos", "samplers", "lora", "n_keep"}
    | {"timings_per_token", "verbose", "return_progress", "cache_prompt", "id_slot"}
    | {"repeat_penalty", "repeat_last_n", "top_n_sigma", "dynatemp_range", "xtc_probability", "xtc_threshold"}
    | {"mirostat", "mirostat_tau", "mirostat_eta", "dry_multiplier", "dry_base", "dry_allowed_length"}
)
_REPLY_FIELDS = [
    *("content", "tokens", "stop", "stop_type", "tokens_predicted", "tokens_evaluated"),
    *("timings", "completion_probabilities"),
]
# What the server reports for a model that has no template, less quotes and white space.
_FALLBACK_TEMPLATE = (
    "{%formessageinmessages%}{{<|im_start|>+message.role++message.content+<|im_end|>}}{%endfor%}"
    "{%ifadd_generation_prompt%}{{<|im_start|>assistant}}{%endif%}"
)
_CLIENT_ERRORS = re.compile(
    r"Jinja Exception|not supported|requires --jinja|Unsupported|Cannot |Failed to parse (mess|tool)"
)


class LlamaCpp(Backend):
    capabilities = BackendCapabilities("llama.cpp", _FIELDS, _FIELDS, prompt_logprobs=True, reports_idle=True)
    # It closes the socket after a stream while still offering keep-alive, and idle sockets hold its threads.
    keep_alive = False
    native_paths = frozenset({"/completion", "/completions"})
    # With this header, it would generate on after we hang up, and replay its raw output on request.
    withheld_headers = ("X-Conversation-Id",)
    grammar_fields = frozenset({"grammar", "json_schema"})
    overflow = re.compile(r"exceeds? the available context|context size")
    _chat_defaults: Json | None = None

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        return model_entry.get("owned_by") == "llamacpp"

    @property
    def _is_behind_router(self) -> bool:
        return "status" in self.model_entry

    @cached_property
    def _special_texts(self) -> dict[int, str]:
        return {token: text for text, token in self.model_info.special_tokens.items()}

    @cached_property
    def _scorer(self) -> PromptScorer:
        return PromptScorer(self, self._special_texts, self._model_path("/lora-adapters", load=True))

    def _model_path(self, path: str, *, load: bool) -> str:
        if not self._is_behind_router:
            return path
        # `autoload=true` would override an operator's --no-models-autoload.
        return f"{path}?model={quote(self.model, safe='')}" + ("" if load else "&autoload=false")

    async def identity(self) -> object:
        if self._is_behind_router and self.model_entry["status"].get("value") != "loaded":
            return None
        props = await self.ask(self._model_path("/props", load=False))
        if props.get("is_sleeping"):
            return None
        # The media marker is drawn anew by each process, so it shows even a quick restart.
        return [props.get(key) for key in ("model_path", "chat_template", "bos_token", "media_marker")]

    async def discover(self) -> ModelInfo:
        props = await self.ask(self._model_path("/props", load=True), patient=True)
        entries = (await self.ask("/v1/models"))["data"]
        meta = next((entry.get("meta") for entry in entries if entry["id"] == self.model), None) or {}
        self._n_vocab: int = meta.get("n_vocab") or await self._count_vocabulary()
        self._has_budget_flag: bool | None = None
        self._media_marker: str = props.get("media_marker", "")
        self._guards_context = "n_ctx" in meta or self._is_behind_router
        model_info = ModelInfo(
            fingerprint=(self._n_vocab, meta.get("n_params"), meta.get("size")),
            context=props["default_generation_settings"]["n_ctx"],
            slots=props.get("total_slots") or 1,
            eos=props.get("eos_token") or None,
            special_tokens=await self._find_special_tokens(),
            images=images.image_support(props),
        )
        # The builds that show this setting are those that have a reasoning budget and these flags.
        if "generation_prompt" in props["default_generation_settings"].get("params", ()):
            model_info.budget_fields = ("thinking_budget_tokens", "reasoning_budget_tokens")
            model_info.continues_final_turn = await flags.continues_final_turn(self)
        model_info.note_wrapping([*await self.text_ids("a", add_special=True)], await self.tokenize("a"))
        # For a model with no BOS, it reports an ordinary token.
        if props.get("bos_token") in model_info.special_tokens or model_info.added_before:
            model_info.bos = props.get("bos_token")

        template = props.get("chat_template") or ""
        bare = re.sub(r"\\n|[\s'\"-]", "", template)
        if bare in ("", "chatml", _FALLBACK_TEMPLATE) and not await self.single_tokens(["<|im_start|>"]):
            model_info.templates_chats = False
        elif "{" in template:  # Otherwise it is only the name of a format that is built into the server.
            model_info.template = template
            if tool_use := props.get("chat_template_tool_use"):
                model_info.variants = {"tool_use": tool_use}
        return model_info

    async def _count_vocabulary(self) -> int:
        """Finds the vocabulary's size, which routers before May 2026 do not report, from which ids fail."""
        low, high = 0, 2**20
        while high - low > 1:
            middle = (low + high) // 2
            response = await self.upstream.post("/detokenize", {"model": self.model, "tokens": [middle]})
            response.close()
            low, high = (middle, high) if response.status == 200 else (low, middle)
        return high

    async def _find_special_tokens(self) -> dict[str, int]:
        """Finds the special tokens: those that stop being one token when `parse_special` is off."""
        pieces: dict[int, str] = {}
        for start in range(0, self._n_vocab, VOCABULARY_PAGE):
            page = await self.tokenize_with_text(
                list(range(start, min(start + VOCABULARY_PAGE, self._n_vocab)))
            )
            pieces |= {token: piece for token, piece in page if re.fullmatch(r"(?=.*\W)\S{2,}", piece)}
        text = "\n".join(pieces.values())
        parsed = set(await self.text_ids(text)) - set(await self.text_ids(text, parse_special=False))
        if found := {pieces[token]: token for token in parsed if token in pieces}:
            return found
        # Old builds ignore `parse_special`.
        return await self.single_tokens(piece for piece in pieces.values() if marker_like(piece) == [piece])

    async def text_ids(self, text: str, **options: bool) -> TokenIds:
        reply = await self.ask("/tokenize", {"model": self.model, "content": text, **options}, Tokenized)
        return TokenIds.read(reply.tokens)

    async def tokenize_with_text(self, text: str | list[int]) -> list[tuple[int, str]]:
        reply = await self.ask("/tokenize", {"model": self.model, "content": text, "with_pieces": True})
        return [(token["id"], token["piece"]) for token in reply["tokens"] if isinstance(token["piece"], str)]

    async def detokenize(self, ids: list[int]) -> str:
        self._check_ids(ids, "prompt")
        text: str = (await self.ask("/detokenize", {"model": self.model, "tokens": ids}))["content"]
        return text

    def _check_ids(self, ids: list[int], param: str) -> None:
        if max(ids, default=0) >= self._n_vocab:
            raise BadRequest(f"'{param}' holds a token id past the vocabulary's {self._n_vocab}.", param)

    async def chat_tokens(self, body: Json) -> list[int]:
        body = {**body, "model": self.model}
        defuse(body)  # This route converts the tools' schemas too, and dies of the same ones.
        rendered = await self.ask("/apply-template", body)
        return [*await self.text_ids(rendered["prompt"], add_special=True)]

    async def chat_defaults(self) -> Json:
        """Finds the flags at the first chat and not at the probe, since that waits for a free slot."""
        if self._chat_defaults is None and self.model_info.budget_fields:
            try:
                self._chat_defaults = await flags.find_chat_defaults(self)
            except BadRequest:
                self._chat_defaults = {}
            except ApiError:
                return {}  # The chat itself then meets the error, and can go to another replica.
        return self._chat_defaults or {}

    async def is_idle(self) -> bool | None:
        response = await self.upstream.get(self._model_path("/slots", load=False))
        data = await self.upstream.read(response)
        if response.status != 200:  # Old builds have the route only under `--slots`.
            return None
        return not any(slot.get("is_processing") for slot in parse(data, list[Json]))

    async def build_request(self, plan: Plan) -> UpstreamRequest:
        request, prompt, forced = plan.request, plan.prompt, 0
        if isinstance(prompt, ServerChat):
            call = UpstreamRequest(
                "/v1/chat/completions", self.chat_body(plan, prompt), LlamaChatDecoder(plan)
            )
        else:
            body = self._shared_fields(plan)
            prompt, forced = await self._follow_budget_flag(plan, prompt, body)
            if isinstance(prompt, TextPrompt) and prompt.images:
                body["prompt"] = images.multimodal_prompt(self, prompt, self._media_marker)
            else:
                body["prompt"] = await wire_prompt(self, prompt)
            body["stream"] = True
            if not body.get("verbose"):
                body["response_fields"] = _REPLY_FIELDS
            if request.logprobs is not None:
                body["n_probs"] = max(request.logprobs, 1)
            call = UpstreamRequest("/completion", body, CompletionDecoder(plan, forced, self._special_texts))

        limit = request.max_tokens
        if not self._guards_context and (room := await self.room(plan)):
            # Old builds drop the start of a prompt that is too long, and of a context that fills up.
            limit = room if limit is None else min(limit, room)
        if limit is not None:
            call.body["n_predict"] = limit + forced
        call.changes = defuse(call.body)
        is_untagged = request.messages is None and "reasoning_budget_start_tag" not in call.body
        if is_untagged and "reasoning_budget_tokens" in call.body:
            reason = "a raw prompt needs 'reasoning_budget_start_tag' and 'reasoning_budget_end_tag'"
            call.changes.append(Change.no_effect("thinking_budget_tokens", reason))
        return call

    async def score_prompt(self, plan: Plan) -> list[Logprob]:
        return await self._scorer.score(plan)

    async def _follow_budget_flag(self, plan: Plan, prompt: Prompt, body: Json) -> tuple[Prompt, int]:
        """Adds to the body what `--reasoning-budget` needs, unless the request has a budget of its own.

        Returns the prompt to send, and how many of its last tokens the model is made to generate instead.
        """
        parsing, info = plan.parser_config, self.model_info
        if plan.budget or not (info.budget_fields and parsing and parsing.thinking != "closed"):
            return prompt, 0
        syntax = parsing.format.output_syntax.reasoning
        # The server matches the end by its tokens, so it could miss one that has several.
        if not (syntax and syntax.closers[-1] in info.special_tokens and isinstance(prompt, TextPrompt)):
            return prompt, 0
        body |= {name: value for name, value in budget.budget_tags(syntax).items() if name not in body}
        if message := plan.request.reasoning_budget_message:
            body["reasoning_budget_message"] = message
        if parsing.thinking != "open" or not (split := budget.split_opener(prompt, syntax)):
            return prompt, 0
        if self._has_budget_flag is None:
            probe = budget.probe_body(syntax) | {"model": self.model}
            self._has_budget_flag = budget.shows_budget(await self.ask("/completion", probe, patient=True))
        if not self._has_budget_flag:
            return prompt, 0
        opener = await self.tokenize(split[1])
        body["grammar"] = budget.starting_with(opener, plan.grammar)
        return split[0], len(opener)

    def _shared_fields(self, plan: Plan) -> Json:
        """Returns the fields that the chat route and the raw route share."""
        # Stops are left out: while streaming, the server loses text that might have begun one.
        body: Json = sampling_fields(plan) | {"model": self.model}
        if "logit_bias" in body:
            self._check_ids([key for key, _ in body["logit_bias"] if isinstance(key, int)], "logit_bias")
        special_stops = self.model_info.special_tokens.keys() & plan.stops
        if kept := plan.preserved_tokens | special_stops:
            if len(kept) > MAX_PRESERVED and not isinstance(plan.prompt, ServerChat):
                markers = plan.parser_config.format.markers if plan.parser_config else ()
                kept = kept.intersection((*plan.stops, *plan.strip_suffixes, *markers))
            body["preserved_tokens"] = sorted(kept)
        # A stream that chatshim cuts has no last event to hold the usage.
        if plan.needs_running_usage or any(stop != self.model_info.eos for stop in plan.stops):
            body["timings_per_token"] = True
        return body

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        body = self._shared_fields(plan) | chat_body(plan, chat)
        body["timings_per_token"] = True  # Only the timings say how many tokens a chunk of reasoning holds.
        for turn in body["messages"]:
            if turn["content"] == "" and turn["role"] != "assistant":  # Old builds would print "None".
                turn["content"] = [{"type": "text", "text": ""}]
        if plan.parser_config is None:
            body.pop("preserved_tokens", None)
        else:
            body["reasoning_format"] = "none"
        if chat.tools and (forced := plan.request.forced_tool):  # It takes `tool_choice` only as a string.
            body["tools"] = [tool for tool in body["tools"] if tool["function"]["name"] == forced]
            body["tool_choice"] = "required"
        return body

    def sanitize_request(self, body: Json) -> list[Change]:
        return sanitize_request(body)

    def native(self, path: str, body: Json) -> NativeExchange:
        return Completion(self, body)

    def status_of(self, details: Json, message: str, status: int | None) -> int:
        status = super().status_of(details, message, status)
        return 400 if status == 500 and _CLIENT_ERRORS.search(message) else status
