"""A scriptable llama.cpp."""

import json
import re
from functools import cache

import msgspec

from tests.servers.fake import Fake, Playback, event, respond
from tests.servers.generation import Generation
from tests.servers.openai_routes import ChatReply, OpenAiReply, flatten
from tests.servers.script import Answer, Error

FALLBACK_TEMPLATE = (
    "{%- for message in messages -%}\n"
    "  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' -}}\n"
    "{%- endfor -%}\n"
    "{%- if add_generation_prompt -%}\n"
    "  {{- '<|im_start|>assistant\n' -}}\n"
    "{%- endif -%}"
)
MEDIA_MARKER = "<__media_x7Kq__>"
PUBLIC = {"/", "/health", "/models", "/v1/models"}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    503: "unavailable_error",
}
STOP_TYPES = {"length": "limit", "eos": "eos", "stop": "word"}
ONE_LITERAL = re.compile(r'^root ::= "([^"\\]*)"$', re.MULTILINE)


def split_prompts(prompt):
    """The prompts of a request, each as a list of strings and ids. A list that holds no id is a batch."""
    if isinstance(prompt, list) and not any(isinstance(item, int) for item in prompt):
        return [
            parts for item in prompt for parts in ([item] if isinstance(item, list) else split_prompts(item))
        ]
    if isinstance(prompt, dict):
        prompt = prompt.get("prompt_string")
    return [prompt if isinstance(prompt, list) else [prompt]]


def tokenize_parts(parts, encode, add_special):
    """Strings are tokenized one by one, and only a first one can get a BOS."""
    return [
        id
        for place, part in enumerate(parts)
        for id in (encode(part, add_special=add_special and place == 0) if isinstance(part, str) else [part])
    ]


def probability(vocabulary, id, logprob):
    piece = b"" if id in vocabulary.special else vocabulary.bytes(id)
    return {"id": id, "token": piece.decode(errors="ignore"), "bytes": list(piece), "logprob": logprob}


@cache
def every_probability(vocabulary):
    return msgspec.Raw(
        msgspec.json.encode([probability(vocabulary, id, -11.0) for id in range(vocabulary.size)])
    )


class NativeReply(Playback):
    def probabilities(self, generation, tokens):
        vocabulary, count = generation.vocabulary, generation.alternatives

        def top(token):
            if count >= vocabulary.size:
                return every_probability(vocabulary)
            return [probability(vocabulary, other.id, other.logprob) for other in token.top[:count]]

        entries = (probability(vocabulary, t.id, t.logprob) | {"top_logprobs": top(t)} for t in tokens)
        return {"completion_probabilities": list(entries)} if count and tokens else {}

    def progress(self, generation, tokens):
        return {
            "index": generation.index,
            "content": "".join(token.text for token in tokens),
            "tokens": [token.id for token in tokens],
            "stop": False,
            "tokens_predicted": len(generation.tokens),
            "tokens_evaluated": len(generation.prompt_ids),
            **self.probabilities(generation, tokens),
        }

    def final(self, generation, tokens):
        read, written = len(generation.prompt_ids), len(generation.tokens)
        final = self.progress(generation, tokens) | {
            "stop": True,
            "model": self.fake.model,
            "prompt": generation.prompt,
            "truncated": read + written >= self.fake.context,
            "stop_type": STOP_TYPES[generation.finish] if read else "none",
            "stopping_word": generation.stopped_by or "",
            "tokens_cached": read + written - 1,
            "timings": {"prompt_n": read, "predicted_n": written} | ({} if self.fake.old else {"cache_n": 0}),
        }
        wanted = generation.request.body.get("response_fields") or final
        found = {path: final.get(path.partition("/")[0]) for path in wanted}
        nested = {
            path: found[path].get(path.partition("/")[2]) for path in found if "/" in path and found[path]
        }
        return {path: value for path, value in (found | nested).items() if value is not None}

    def events(self, generation, step):
        return [
            self.progress(generation, [step]),
            *([self.final(generation, [])] if generation.finish else []),
        ]

    def whole(self):
        replies = [self.final(generation, generation.tokens) for generation in self.generations]
        return replies if len(replies) > 1 else replies[0]


class FakeLlama(Fake):
    """`old` is build 5649's dialect: the status at once, `error:` events, and silent truncation."""

    kind = "llama.cpp"
    closes_after_stream = True

    def __init__(self, *, old=False, slots=4, vision=False, model="smollm2.gguf", **options):
        super().__init__(model=model, **options)
        self.old, self.headers_wait, self.slots, self.vision = old, not old, slots, vision
        self.template = self.template or FALLBACK_TEMPLATE
        self.routes = {
            "/health": {"status": "ok"},
            "/props": self.props,
            "/models": self.models,
            "/v1/models": self.models,
            "/tokenize": self.tokenize,
            "/detokenize": self.detokenize,
            "/apply-template": lambda request: {"prompt": self.apply_template(request.body)},
            "/completion": self.completion,
            "/completions": self.completion,
            "/v1/completions": lambda request: OpenAiReply(self, self.plan(request), request.body),
            "/v1/chat/completions": self.chat,
            "/chat/completions": self.chat,
        }

    def refusal(self, request):
        if not self.healthy:
            raise Error("Loading model", 503)
        allowed = request.path in PUBLIC or request.headers.get("Authorization") == f"Bearer {self.api_key}"
        if self.api_key and not allowed:
            raise Error("Invalid API Key", 401)
        if request.path not in self.routes:
            raise Error("File Not Found", 404)

    async def handle(self, request, recorded):
        try:
            return await super().handle(request, recorded)
        except json.JSONDecodeError as error:
            return respond(Answer(500, self.error_body(Error(f"parse error: {error}"))))

    def error_body(self, error):
        kind = ERROR_TYPES.get(error.status, "server_error")
        return {"error": {"code": error.status, "message": error.message, "type": kind} | error.fields}

    def error_event(self, error, playback):
        body = self.error_body(error)
        return event(body["error"], b"error") + playback.done if self.old else event(body)

    def template_error(self, message):
        return Error(message, 500)

    def props(self, _):
        return {
            "default_generation_settings": {"params": {}, "n_ctx": self.context},
            "total_slots": self.slots,
            "model_path": self.model,
            "modalities": {"vision": self.vision, "audio": False},
            "chat_template": self.template,
            # For a model without one, llama.cpp reports token 11.
            "bos_token": self.vocabulary.bos_token or self.vocabulary.decode([11]),
            "eos_token": self.vocabulary.eos_token,
            "build_info": "b1-fake",
        } | (
            {}
            if self.old
            else {"model_alias": self.model, "is_sleeping": False, "media_marker": MEDIA_MARKER}
        )

    def models(self, _):
        meta = {"n_vocab": self.vocabulary.size, "n_ctx_train": 8192} | (
            {} if self.old else {"n_ctx": self.context}
        )
        entry = {"id": self.model, "object": "model", "created": 1, "owned_by": "llamacpp", "meta": meta}
        return {"object": "list", "data": [entry]}

    def tokenize(self, request):
        def encode(text, add_special):
            parse = self.old or request.body.get("parse_special", True)
            return self.vocabulary.encode(text, add_special=add_special, parse_special=parse)

        def piece(id):
            data = self.vocabulary.bytes(id)
            return data.decode() if data.decode(errors="ignore").encode() == data else list(data)

        content = request.body.get("content", [])
        parts = content if isinstance(content, list) else [content]
        ids = tokenize_parts(parts, encode, request.body.get("add_special", False))
        with_pieces = request.body.get("with_pieces")
        return {"tokens": [{"id": id, "piece": piece(id)} for id in ids] if with_pieces else ids}

    def detokenize(self, request):
        if not self.vocabulary.holds(ids := request.body.get("tokens", [])):
            raise Error("vector::_M_range_check")
        return {"content": self.vocabulary.decode(ids)}

    def apply_template(self, body):
        messages = [flatten(message) for message in body["messages"]]
        prefill = messages.pop()["content"] if messages and messages[-1]["role"] == "assistant" else ""
        opened = body.get("add_generation_prompt", True)
        variables = body.get("chat_template_kwargs") or {}
        text = self.render(messages, tools=body.get("tools"), add_generation_prompt=opened, **variables)
        drops_bos = self.old or self.vocabulary.add_bos
        return (text.removeprefix(self.vocabulary.bos_token or "") if drops_bos else text) + prefill

    def completion(self, request):
        return NativeReply(self, self.plan(request), bool(request.body.get("stream")))

    def chat(self, request):
        generations = self.plan(request, self.apply_template(request.body))
        return ChatReply(self, generations, request.body)

    def plan(self, request, chat_prompt=None):
        body, vocabulary = request.body, self.vocabulary
        limit = body.get(
            "n_predict", body.get("max_tokens", None if self.old else body.get("max_completion_tokens"))
        )
        stop = body.get("stop")
        preserved = [vocabulary.encode(text) for text in body.get("preserved_tokens") or []]
        alternatives = int(body.get("n_probs") or body.get("top_logprobs") or body.get("logprobs") or 0)
        literal = ONE_LITERAL.search(body.get("grammar") or "")
        forced = [literal[1]] if literal else ["."] if alternatives >= vocabulary.size else None
        prompts = self.prompts(body.get("prompt") if chat_prompt is None else chat_prompt)
        copies = 1 if self.old else body.get("n") or 1
        return [
            Generation(
                request,
                vocabulary,
                ids,
                min(
                    self.context - len(ids), limit if isinstance(limit, int) and limit >= 0 else self.context
                ),
                stop=stop if isinstance(stop, list) else [stop] if stop and chat_prompt else [],
                hidden=vocabulary.special - {ids[0] for ids in preserved if len(ids) == 1},
                alternatives=alternatives,
                forced=forced if ids else [],
                index=index,
            )
            for index, ids in enumerate(ids for ids in prompts for _ in range(copies))
        ]

    def prompts(self, prompt):
        batch = split_prompts(prompt)
        if not batch or not all(isinstance(part, str | int) for parts in batch for part in parts):
            raise Error('"prompt" must be a string, a list of tokens, or a list of prompts', 400)
        prompts = [tokenize_parts(parts, self.vocabulary.encode, True) for parts in batch]
        for ids in prompts:
            if not self.vocabulary.holds(ids):
                raise Error("Prompt contains invalid tokens", 400)
            if len(ids) >= self.context and not self.old:
                message = (
                    f"request ({len(ids)} tokens) exceeds the available context size ({self.context} tokens)"
                )
                counts = {"n_prompt_tokens": len(ids), "n_ctx": self.context}
                raise Error(
                    f"{message}, try increasing it", 400, {"type": "exceed_context_size_error", **counts}
                )
        return [ids[-(self.context - 1) :] for ids in prompts]
