"""vLLM."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chatshim.backends.base import Backend, Call, Json, Reader
from chatshim.backends.chat_route import OWNED, ChatReader, chat_body, finish_reason, read_usage
from chatshim.backends.transport import UpstreamFault
from chatshim.errors import ApiError
from chatshim.events import Event, Logprob, Scores, Text
from chatshim.markers import marker_like
from chatshim.plan import Plan, Prompt, ServerChat, TextPrompt
from chatshim.profile import Abilities, Served

MAX_STOPS = 4
LARGEST_VOCABULARY = 300_000
CLAMPS_LIMIT_FROM = (0, 32)
"""Earlier releases refuse a `max_tokens` that does not fit after the prompt."""
THOUGHT_CLOSERS = ("</think>", "[/THINK]", "</seed:think>", "<channel|>")
_GATE_WORD = "qzxj"

_FIELDS = frozenset(
    {"top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"}
    | {"ignore_eos", "min_tokens", "stop_token_ids", "allowed_token_ids", "prompt_logprobs"}
    | {"truncate_prompt_tokens", "use_beam_search"}
)


class Vllm(Backend):
    abilities = Abilities(
        "vllm",
        _FIELDS,
        _FIELDS | {"bad_words"},
        scores_prompts=True,
        closes_turns=True,
        adds_bos_on_request=True,
    )
    overflow = re.compile(r"maximum context length|maximum model length|max_tokens must be at least 1")

    checks_model_name = True

    _clamps_limit = False

    @staticmethod
    def recognises(card: Json) -> bool:
        return card.get("owned_by") == "vllm"

    async def identity(self) -> object:
        await self.ask("/health")
        return [self.card.get(key) for key in ("root", "parent", "max_model_len")]

    async def discover(self) -> Served:
        version = re.findall(r"\d+", (await self._optional("/version")).get("version", ""))
        self._clamps_limit = tuple(map(int, version[:2])) >= CLAMPS_LIMIT_FROM
        info = await self._optional("/tokenizer_info")
        wrapped = await self.ask(
            "/tokenize", {"model": self.model, "prompt": "a", "add_special_tokens": True}
        )
        root = self.card.get("root") or self.model
        served = Served(
            fingerprint=(root.rstrip("/").rpartition("/")[2],),
            context=self.card.get("max_model_len") or wrapped.get("max_model_len"),
            hub_id=await self._base_root() if self.card.get("parent") else root,
            bos=_content(info.get("bos_token")),
            eos=_content(info.get("eos_token")),
            controls=await self.single_tokens(marker_like(await self._vocabulary(info))),
            grammar_gate=await self._grammar_gate(),
        )
        served.note_wrapping(wrapped["tokens"], await self.tokenize("a"))
        if served.added_before:
            served.bos = await self.detokenize(served.added_before[:1])
        template = info.get("chat_template")
        if isinstance(template, list):
            template = {variant["name"]: variant["template"] for variant in template}
        if isinstance(template, dict):
            served.variants = template
        served.template = template.get("default") if isinstance(template, dict) else template
        try:
            await self.chat_tokens({"messages": [{"role": "user", "content": "a"}]})
        except UpstreamFault:
            raise
        except ApiError as error:
            served.templates_chats = error.status == 400 and "chat template" not in error.message
        return served

    async def _optional(self, path: str) -> Json:
        try:
            answer: Json = await self.ask(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return {}
        return answer

    async def _base_root(self) -> str | None:
        """A LoRA adapter has its base model's tokenizer and template."""
        cards = (await self.ask("/v1/models"))["data"]
        return next((card.get("root") for card in cards if card["id"] == self.card["parent"]), None)

    async def _vocabulary(self, info: Json) -> str:
        if added := info.get("added_tokens_decoder"):
            return "\n".join(_content(token) or "" for token in added.values())
        return await self.detokenize(list(range(LARGEST_VOCABULARY)))

    async def _grammar_gate(self) -> str | None:
        """With a reasoning parser, no grammar binds until the token that closes the thoughts."""
        closers = await self.single_tokens(THOUGHT_CLOSERS)
        with suppress(ApiError):  # An embedding model generates nothing.
            for closer in ("", *closers) if closers else ():
                body = {"model": self.model, "prompt": f"Hello{closer}", "max_tokens": 1, "temperature": 0}
                reply = await self.ask("/v1/completions", body | _constraint("choice", [_GATE_WORD]))
                if (text := reply["choices"][0]["text"]) and _GATE_WORD.startswith(text):
                    return closer or None
        return None

    async def tokenize(self, text: str) -> list[int]:
        tokens: list[int] = (await self._tokenize(text))["tokens"]
        return tokens

    async def spell(self, text: str) -> list[tuple[int, str]]:
        reply = await self._tokenize(text, return_token_strs=True)
        return list(zip(reply["tokens"], reply["token_strs"], strict=True))

    async def _tokenize(self, text: str, **options: bool) -> Json:
        body = {"model": self.model, "prompt": text, "add_special_tokens": False, **options}
        reply: Json = await self.ask("/tokenize", body)
        return reply

    async def detokenize(self, ids: list[int]) -> str:
        text: str = (await self.ask("/detokenize", {"model": self.model, "tokens": ids}))["prompt"]
        return text

    async def chat_tokens(self, body: Json) -> list[int]:
        tokens: list[int] = (await self.ask("/tokenize", {**body, "model": self.model}))["tokens"]
        return tokens

    async def lower(self, plan: Plan) -> Call:
        request, prompt = plan.request, plan.prompt
        if isinstance(prompt, ServerChat):
            return Call("/v1/chat/completions", self.chat_body(plan, prompt), ChatReader)
        body = self._shared_fields(plan) | await self._prompt_fields(prompt)
        body["max_tokens"] = request.max_tokens
        if request.max_tokens is None:
            body["max_tokens"] = self.served.context if self._clamps_limit else await self.room(plan)
        if request.logprobs is not None:
            body["logprobs"] = request.logprobs
        if plan.visible:
            body["skip_special_tokens"] = body["spaces_between_special_tokens"] = False

        controls = self.served.controls
        stop_ids = [controls[stop] for stop in plan.stops if stop in controls]
        stops = [stop for stop in plan.stops if stop not in controls]
        if stop_ids:
            body["stop_token_ids"] = [*request.extra.get("stop_token_ids", ()), *stop_ids]
        # A stop that the server applies is lost from the text, so it is kept from those who need to see it.
        offered = 0 if request.logprobs is not None or request.include_stop else MAX_STOPS
        if stops and offered:
            body["stop"] = stops[:offered]

        echoed = 0
        if plan.scores_prompt:
            body["echo"] = True
            sent = body["prompt"]
            echoed = len(sent if isinstance(sent, str) else await self.detokenize(sent))
        elif request.stream or len(stops) > offered:
            body |= _STREAM
        return Call("/v1/completions", body, partial(_CompletionReader, echoed))

    async def _prompt_fields(self, prompt: Prompt) -> Json:
        if not isinstance(prompt, TextPrompt) or len(prompt.pieces) > 1:
            return {"prompt": await self.ids(prompt)}
        text, served = prompt.pieces[0], self.served
        # SentencePiece splits text after a spelled BOS differently from text after one that it adds.
        if prompt.added_bos and served.added_before and not served.added_after and text != served.bos:
            return {"prompt": self.after_bos(prompt).text, "add_special_tokens": True}
        return {"prompt": text, "add_special_tokens": False}

    def _shared_fields(self, plan: Plan) -> Json:
        body = {**plan.request.extra, **plan.request.sampling, "model": self.model}
        if body.get("top_p") == 0:
            body["top_p"], body["top_k"] = 1, 1
        if plan.grammar:
            body |= _constraint("grammar", plan.grammar)
        return body

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        body = self._shared_fields(plan) | chat_body(plan, chat) | _STREAM
        if chat.continue_final:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if chat.add_bos:
            body["add_special_tokens"] = True
        if plan.visible:
            body["skip_special_tokens"] = body["spaces_between_special_tokens"] = False
        return body


# Usage comes with every chunk, since a stream that chatshim cuts has no last one.
_STREAM = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}


def _constraint(kind: str, value: object) -> Json:
    """Releases before 0.11 read only the first spelling, and those from 0.12 only the second."""
    return {f"guided_{kind}": value, "structured_outputs": {kind: value}}


def _content(token: str | Json | None) -> str | None:
    return token.get("content") if isinstance(token, dict) else token


class _CompletionReader(Reader):
    def __init__(self, echoed: int, plan: Plan, emit: Callable[[Event], None]) -> None:
        super().__init__(plan, emit)
        self._echoed = echoed

    def read(self, payload: Json) -> None:
        if usage := payload.get("usage"):
            self.usage = read_usage(usage)
        else:
            self.usage.completion += 1
        if not payload["choices"]:
            self.forward(payload, {}, OWNED)
            return
        choice = payload["choices"][0]
        self.forward(payload, choice, OWNED)
        if reason := choice.get("finish_reason"):
            self.reason = finish_reason(reason)
        if logprobs := choice.get("logprobs"):
            self._score(logprobs)
        if text := choice["text"][self._echoed :]:
            self.emit(Text(text))

    def _score(self, logprobs: Json) -> None:
        rows = zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
        scores = [
            Logprob(token, logprob, top=[Logprob(*other) for other in (top or {}).items()])
            for token, logprob, top in rows
        ]
        # The end token is no part of the text. Harnesses that score a prompt count on finding it.
        if self.reason == "stop" and not self.plan.scores_prompt:
            del scores[-1:]
        if scores:
            self.emit(Scores(scores))
