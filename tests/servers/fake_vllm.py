"""A scriptable vLLM."""

import json
from itertools import accumulate

from tests.servers.fake import Fake, respond
from tests.servers.generation import Generation
from tests.servers.openai_routes import ChatReply, OpenAiReply, flatten
from tests.servers.script import Answer, Error

ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 503: "ServiceUnavailableError"}


def bad_request(message, param=None):
    return Error(message, 400, {"param": param})


class CompletionReply(OpenAiReply):
    def content(self, generation, tokens, fields):
        content = super().content(generation, tokens, fields) | {"stop_reason": generation.stopped_by}
        first = len(tokens) == len(generation.tokens)
        if self.body.get("echo") and first:
            content["text"] = generation.prompt + content["text"]
        if self.body.get("return_token_ids"):
            content["token_ids"] = [token.id for token in tokens]
            content["prompt_token_ids"] = generation.prompt_ids if first else None
        return content

    def logprobs(self, generation, tokens):
        def name(token):
            if self.body.get("return_tokens_as_token_ids"):
                return f"token_id:{token.id}"
            return self.fake.vocabulary.bytes(token.id).decode(errors="ignore")

        if self.body.get("logprobs") is None:
            return None
        offsets = [*accumulate((len(name(token)) for token in generation.tokens[:-1]), initial=0)]
        return {
            "tokens": [name(token) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [
                {name(t): t.logprob for t in (each, *each.top[: generation.alternatives])} for each in tokens
            ],
            "text_offset": offsets[-len(tokens) :],
        }


class FakeVllm(Fake):
    """`root` is the server's `--model`. Without `tokenizer_info` it does not show its template."""

    kind = "vllm"

    def __init__(
        self,
        *,
        root=None,
        tokenizer_info=True,
        version="0.32.0",
        max_new_tokens=None,
        default_variables=None,
        **options,
    ):
        super().__init__(**options)
        self.default_variables = default_variables or {}
        self.root, self.max_new_tokens = root or self.model, max_new_tokens
        self.clamps_limit = tuple(map(int, version.split(".")[:2])) >= (0, 32)
        self.routes = {
            "/health": Answer(),
            "/version": {"version": version},
            "/v1/models": self.models,
            "/tokenize": self.tokenize,
            "/detokenize": self.detokenize,
            "/v1/completions": self.completions,
            "/v1/chat/completions": self.chat,
        } | ({"/tokenizer_info": self.tokenizer_info} if tokenizer_info else {})

    def refusal(self, request):
        allowed = request.headers.get("Authorization") == f"Bearer {self.api_key}"
        if not self.healthy:
            return Answer(503)
        if self.api_key and request.path.startswith("/v1") and not allowed:
            return Answer(401, {"error": "Unauthorized"})
        if request.path not in self.routes:
            return Answer(404, {"detail": "Not Found"})
        return None

    async def handle(self, request, recorded):
        try:
            return await super().handle(request, recorded)
        except json.JSONDecodeError as error:
            return respond(Answer(400, self.error_body(bad_request(f"JSON decode error: {error}"))))

    def error_body(self, error):
        kind = ERROR_TYPES.get(error.status, "InternalServerError")
        return {
            "error": {"message": error.message, "type": kind, "param": None, "code": error.status}
            | error.fields
        }

    def read(self, request):
        if not request.headers.get("Content-Type", "").startswith("application/json"):
            raise bad_request("Unsupported Media Type: Only 'application/json' is allowed")
        if (model := request.body.get("model")) and model != self.model:
            raise Error(f"The model `{model}` does not exist.", 404, {"param": "model"})
        return request.body

    def models(self, _):
        entry = {"id": self.model, "object": "model", "created": 1, "owned_by": "vllm", "root": self.root}
        return {"object": "list", "data": [entry | {"parent": None, "max_model_len": self.context}]}

    def tokenizer_info(self, _):
        known = {
            "tokenizer_class": "GPT2Tokenizer",
            "bos_token": self.vocabulary.bos_token,
            "eos_token": self.vocabulary.eos_token,
            "added_tokens_decoder": {str(id): token.content for id, token in self.vocabulary.added.items()},
        }
        return known | ({"chat_template": self.template} if self.template else {})

    def tokenize(self, request):
        body = self.read(request)
        if "messages" in body:
            ids = self.chat_ids(body)
        else:
            ids = self.vocabulary.encode(body["prompt"], add_special=body.get("add_special_tokens", True))
        names = [*map(self.vocabulary.tokenizer.id_to_token, ids)] if body.get("return_token_strs") else None
        return {"count": len(ids), "max_model_len": self.context, "tokens": ids, "token_strs": names}

    def detokenize(self, request):
        known = [id for id in self.read(request)["tokens"] if self.vocabulary.holds([id])]
        return {"prompt": self.vocabulary.decode(known)}

    def chat_ids(self, body):
        if not self.template:
            raise bad_request("You must provide a chat template if the tokenizer does not define one.")
        opened, continued = body.get("add_generation_prompt", True), body.get("continue_final_message", False)
        if opened and continued:
            raise bad_request("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
        text = self.render(
            [flatten(message) for message in body["messages"]],
            tools=body.get("tools"),
            add_generation_prompt=opened,
            continue_final_message=continued,
            **self.default_variables | (body.get("chat_template_kwargs") or {}),
        )
        return self.vocabulary.encode(text, add_special=body.get("add_special_tokens", False))

    def completions(self, request):
        body = self.read(request)
        if not (prompt := body.get("prompt")):
            raise bad_request("Either prompt or prompt_embeds must be provided and non-empty.", "prompt")
        batch = [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt
        if not all(isinstance(each, str) or all(isinstance(id, int) for id in each) for each in batch):
            raise bad_request("Input should be a valid integer", "prompt")
        add = body.get("add_special_tokens", True)
        prompts = [
            self.vocabulary.encode(each, add_special=add) if isinstance(each, str) else each for each in batch
        ]
        limit = 16 if body.get("max_tokens") is None else body["max_tokens"]
        return CompletionReply(self, self.plan(request, prompts, limit, body.get("logprobs")), body)

    def chat(self, request):
        body = self.read(request)
        ids = self.chat_ids(body)
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or self.max_new_tokens
        generations = self.plan(request, [ids], limit, body.get("top_logprobs"))
        if (least := body.get("min_tokens", 0)) > (most := generations[0].max_tokens):
            raise bad_request(f"min_tokens must be less than or equal to max_tokens={most}, got {least}.")
        return ChatReply(self, generations, body)

    def check(self, body, stop, limit, alternatives):
        faults = {
            "max_tokens": limit is not None and not 1 <= limit <= self.context,
            "stop": len(stop) > 4 or "" in stop,
            "logprobs": alternatives > 20,
            "temperature": not 0 <= (body.get("temperature") or 0) <= 2,
            "top_p": body.get("top_p") == 0,
            "n": body.get("n", 1) is None or (body.get("n", 1) > 1 and body.get("temperature") == 0),
            "suffix": body.get("suffix") is not None,
            "stream_options": body.get("stream_options") and not body.get("stream"),
        }
        for name in filter(faults.get, faults):
            raise bad_request(f"{name} has a value that is not allowed", name)

    def plan(self, request, prompts, limit, alternatives):
        body, vocabulary = request.body, self.vocabulary
        stop = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop") or []
        self.check(body, stop, limit, alternatives or 0)
        for ids in prompts:
            if len(ids) + (1 if self.clamps_limit else limit or 1) > self.context:
                message = f"This model's maximum context length is {self.context} tokens."
                raise bad_request(
                    f"{message} However, your prompt has {len(ids)} input tokens.", "input_tokens"
                )
        stop_ids = set(body.get("stop_token_ids") or [])
        hidden = set(vocabulary.special if body.get("skip_special_tokens", True) else ())
        if not body.get("include_stop_str_in_output"):
            hidden |= {vocabulary.eos, *stop_ids}
        return [
            Generation(
                request,
                vocabulary,
                ids,
                min(limit or self.context, self.context - len(ids)),
                stop=stop,
                stop_ids=stop_ids - {vocabulary.eos},
                hidden=hidden,
                alternatives=alternatives or 0,
                forced=self.forced(body, ids),
                index=index,
            )
            for index, ids in enumerate(ids for ids in prompts for _ in range(body.get("n", 1)))
        ]

    def forced(self, body, ids):
        if not ids:
            return [bad_request("The decoder prompt cannot be empty")]
        if not self.vocabulary.holds(ids):
            return [bad_request(f"Token id {max(ids)} is out of vocabulary")]
        choices = (body.get("structured_outputs") or {}).get("choice") or []
        return choices if len(choices) == 1 else None
