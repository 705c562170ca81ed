"""A strict stand-in for TGI, written from its source. TGI itself needs hardware that tests do not have."""

import json
import random
import re
from functools import cache, partial
from itertools import accumulate

import msgspec

from tests.corpus import SHARED
from tests.servers.fake import Fake, event, respond
from tests.servers.generation import Token
from tests.servers.openapi import Description
from tests.servers.script import RESET, Answer, Error
from tests.servers.tgi_model import ROUND, TgiGeneration, bound, real_tokens
from tests.servers.tgi_replies import CompletionReply, NativeReply, TgiChatReply, ToolReply
from tests.servers.tgi_requests import (
    ChatRequest,
    CompletionRequest,
    GenerateRequest,
    Grammar,
    grammar_regex,
    invalid,
    validate,
)

ERROR_TYPES = {422: "validation", 424: "generation", 429: "overloaded", 500: "incomplete_generation"}
IMAGE = re.compile(r"!\[\]\(([^)]*)\)")
PLAIN = {"Content-Type": "text/plain; charset=utf-8"}


def follow_the_source(schemas):
    """The OpenAPI file leaves out aliases and launch options, and excludes bounds that the router allows."""
    parameters = schemas["GenerateParameters"]["properties"]
    for name in ("seed", "top_n_tokens", "frequency_penalty"):
        del parameters[name]["exclusiveMinimum"]
    del parameters["stop"]["maxItems"]
    schemas["Prompt"]["type"] = ["string", "array"]
    schemas["GrammarType"]["oneOf"][0]["properties"]["type"]["enum"].append("json_object")
    schemas["FunctionDefinition"]["required"].remove("arguments")
    schemas["MessageBody"]["anyOf"] = schemas["MessageBody"].pop("oneOf")
    schemas["ToolChoice"]["oneOf"] = [{"type": "string"}, schemas["ToolChoice"]["oneOf"][-1]]


@cache
def description():
    path = SHARED / "backends/tgi-data/openapi.json"
    return Description(path, follow_the_source) if path.exists() else None


class Rejected(Exception):
    """A body that the web framework refuses, in plain text, before TGI sees it."""


class Tgi(Fake):
    """With `llama`, a running llama.cpp, replies that have no script are the real model's.

    A grammar binds scripted text too, unless `binds` is false. What a vision model would download is
    listed in `images`, and never fetched. A tool is called only when the request forces one. Leaving
    the `with` block fails if an accepted request, or a reply, departed from TGI's OpenAPI file.
    """

    kind = "tgi"

    def __init__(
        self, llama=None, *, binds=True, grammars=True, vision=False, offsets=True, info=None, **options
    ):
        super().__init__(**options)
        self.llama, self.binds, self.grammars, self.vision = llama, binds, grammars, vision
        self.has_offsets = offsets
        self.images, self.violations = [], []
        self.info = {
            "model_id": self.model,
            "model_sha": None,
            "model_pipeline_tag": "text-generation",
            "max_concurrent_requests": 128,
            "max_best_of": 2,
            "max_stop_sequences": 4,
            "max_input_tokens": self.context - 1,
            "max_total_tokens": self.context,
            "validation_workers": 2,
            "max_client_batch_size": 4,
            "router": "text-generation-router",
            "version": "3.3.6-dev0",
            "sha": None,
            "docker_label": None,
        } | (info or {})
        self.routes = {
            "/": lambda request: self.native(request) if request.method == "POST" else Answer(),
            "/generate": self.native,
            "/generate_stream": self.native,
            "/v1/completions": self.completions,
            "/v1/chat/completions": self.chat,
            "/invocations": self.invocations,
            "/tokenize": self.tokenize,
            "/chat_tokenize": self.chat_tokenize,
            "/health": Answer(),
            "/ping": Answer(),
            "/metrics": Answer(body=b"tgi_queue_size 0\n", headers=PLAIN),
            "/info": lambda _: self.checked("Info", self.info),
            "/v1/models": self.models,
        }

    def __exit__(self, *exception):
        super().__exit__(*exception)
        assert not self.violations, f"against TGI's OpenAPI file: {self.violations}"

    def checked(self, schema, value):
        if description():
            self.violations += description().faults(schema, value)
        return value

    def refusal(self, request):
        guarded = self.api_key and request.method == "POST" and request.path != "/chat_tokenize"
        if not self.healthy:
            return Answer(503, {"error": "unhealthy", "error_type": "healthcheck"})
        if request.path not in self.routes:
            return Answer(404)
        if guarded and request.headers.get("Authorization", "").lower() != f"bearer {self.api_key}".lower():
            return Answer(401)
        return None

    async def handle(self, request, recorded):
        try:
            return await super().handle(request, recorded)
        except Rejected as rejected:
            status, text = rejected.args
            return respond(Answer(status, text.encode(), PLAIN))

    def error_body(self, error):
        body = {"error": error.message, "error_type": ERROR_TYPES.get(error.status, "generation")}
        return self.checked("ErrorResponse", body | error.fields)

    def error_event(self, error, playback):
        if isinstance(playback, NativeReply):
            return event(self.error_body(error))
        return event({"error": {"message": error.message, "http_status_code": 422}}) + playback.done

    def template_error(self, message):
        return Error(f"Template error: {message}", 422, {"error_type": "template_error"})

    def tool_error(self, message):
        return Error(f"Tool error: {message}", 422, {"error_type": "tool_error"})

    def read(self, request, shape):
        if request.method != "POST":
            raise Rejected(405, "")
        if not request.headers.get("Content-Type", "").startswith("application/json"):
            raise Rejected(415, "Expected request with `Content-Type: application/json`")
        if len(request.data) > 2_000_000:
            raise Rejected(413, "Failed to buffer the request body: length limit exceeded")
        try:
            return msgspec.json.decode(request.data, type=shape)
        except msgspec.ValidationError as error:
            raise Rejected(
                422, f"Failed to deserialize the JSON body into the target type: {error}"
            ) from error
        except ValueError as error:
            raise Rejected(400, f"Failed to parse the request body as JSON: {error}") from error

    def models(self, _):
        entry = {"id": self.model, "object": "model", "created": 0, "owned_by": self.model}
        return {"object": "list", "data": [self.checked("ModelInfo", entry)]}

    def offsets(self, text, add_special):
        encoding = self.vocabulary.tokenizer.encode(text, add_special_tokens=add_special)
        if not self.has_offsets:
            return [{"id": id, "text": "", "start": 0, "stop": 0} for id in encoding.ids]
        places = [*accumulate((len(character.encode()) for character in text), initial=0)]
        return [
            {"id": id, "text": text[start:stop], "start": places[start], "stop": places[stop]}
            for id, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True)
        ]

    def tokenize(self, request):
        inputs = self.read(request, GenerateRequest).inputs
        self.checked("GenerateRequest", request.body)
        return self.checked("TokenizeResponse", self.offsets(inputs, True))

    def chat_tokenize(self, request):
        text = self.chat_prompt(self.read(request, ChatRequest))
        self.checked("ChatRequest", request.body)
        reply = {"tokenize_response": self.offsets(text, False), "templated_text": text}
        return self.checked("ChatTokenizeResponse", reply)

    def chat_prompt(self, chat):
        if not self.template:
            raise self.template_error("template not found")
        messages = [{"role": message.role, "content": message.text} for message in chat.messages]
        if chat.tools and chat.tool_choice != "none" and messages:
            messages[-1]["content"] += f"\n---\n{json.dumps(chat.tools)}\nRespond with a JSON function call."
        text = self.render(messages, add_generation_prompt=True)
        last = messages[-1]["content"] if messages and messages[-1]["role"] == "assistant" else None
        return text[: text.rindex(last) + len(last)].rstrip() if last and last in text else text

    def invocations(self, request):
        body = self.read(request, dict)
        return (self.native if "inputs" in body else self.chat if "messages" in body else self.completions)(
            request
        )

    def native(self, request):
        body, root = self.read(request, GenerateRequest), request.path == "/"
        stream = request.path == "/generate_stream" or (body.stream and request.path != "/generate")
        full_text = body.parameters.return_full_text
        if full_text is None:
            full_text = root and self.info["model_pipeline_tag"] in ("text-generation", None)
        generation = self.plan(request, "CompatGenerateRequest", body.inputs, body.parameters, stream)
        return NativeReply(self, generation, stream, body.inputs if full_text else "", listed=root)

    def completions(self, request):
        body = self.read(request, CompletionRequest)
        prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
        if body.suffix is not None:
            raise Error("Suffix is not supported.", 422, {"error_type": "suffix not supported"})
        if len(prompts) > self.info["max_client_batch_size"]:
            message = "Number of prompts exceeds the maximum allowed batch size"
            raise Error(message, 422, {"error_type": "batch size exceeded"})
        given = body.parameters(repetition_penalty=body.repetition_penalty)
        generations = [
            self.plan(request, "CompletionRequest", prompt, given, body.stream) for prompt in prompts
        ]
        for index, generation in enumerate(generations):
            generation.index = index
        return CompletionReply(self, generations, request.body)

    def chat(self, request):
        body = self.read(request, ChatRequest)
        if body.tools and body.response_format:
            raise self.tool_error("Grammar and tools are mutually exclusive")
        call = self.tool_grammar(body)
        given = body.parameters(
            max_new_tokens=body.max_tokens
            if body.max_completion_tokens is None
            else body.max_completion_tokens,
            repetition_penalty=None if body.presence_penalty is None else body.presence_penalty + 2,
            top_n_tokens=body.top_logprobs,
            grammar=call or body.response_format,
        )
        generation = self.plan(request, "ChatRequest", self.chat_prompt(body), given, body.stream)
        return (ToolReply if call else TgiChatReply)(self, [generation], request.body)

    def tool_grammar(self, chat):
        choice = (
            chat.tool_choice["function"]["name"] if isinstance(chat.tool_choice, dict) else chat.tool_choice
        )
        if not chat.tools or choice in (None, "auto", "none"):
            return None
        calls = []
        for function in (tool["function"] for tool in chat.tools):
            if choice in ("required", function["name"]):
                own = function.get("parameters") or {}
                properties = {"_name": {"const": function["name"]}} | own.get("properties", {})
                calls.append({"properties": properties, "required": ["_name", *own.get("required", [])]})
        if not calls:
            raise self.tool_error(f"Tool with name {choice} not found")
        return Grammar("json", {"properties": {"function": {"anyOf": calls}}, "required": ["function"]})

    def plan(self, request, schema, inputs, given, stream):
        """A refusal is played as the generation's first step, since on a stream it follows the status."""
        generation = TgiGeneration(request, self.vocabulary, [], 0, parameters=given)
        try:
            if self.open_generations >= self.info["max_concurrent_requests"]:
                raise Error("Model is overloaded", 429)
            validate(inputs, given, self.info, stream)
            self.screen_images(inputs)
            generation.prompt_ids = self.input_ids(inputs, given, add_special=schema != "ChatRequest")
            generation.max_tokens = self.limit(len(generation.prompt_ids), given.max_new_tokens)
            if given.grammar and not self.grammars:
                raise invalid("grammar is not supported")
            generation.regex = given.grammar and grammar_regex(given.grammar)
        except Error as error:
            generation.forced = [error]
        except RecursionError:
            generation.forced = [RESET]
            self.violations.append("a recursive schema, which crashes the router")
        else:
            self.checked(schema, request.body)
        generation.stop, generation.alternatives = given.stop, given.top_n_tokens or 0
        if given.samples:
            generation.seed = random.getrandbits(63) if given.seed is None else given.seed
        return generation

    def screen_images(self, inputs):
        for target in IMAGE.findall(inputs) if self.vision else []:
            if not target.startswith(("http://", "https://", "data:")):
                raise invalid(f"invalid image content: {target}")
            self.images.append(target)

    def input_ids(self, inputs, given, add_special):
        """`truncate` cuts from the left, but spares a BOS that the tokenizer added."""
        added, ids = self.vocabulary.encode("", add_special=add_special), self.vocabulary.encode(inputs)
        excess = len(added) + len(ids) - given.truncate if given.truncate else 0
        return added + ids[max(excess, 0) :]

    def limit(self, read, asked):
        total, longest = self.info["max_total_tokens"], self.info["max_input_tokens"]
        room = max(total - read, 0)
        first_round = min(room if asked is None else asked, ROUND)
        if read + first_round > total:
            given = f"Given: {read} `inputs` tokens and {first_round} `max_new_tokens`"
            raise invalid(f"`inputs` tokens + `max_new_tokens` must be <= {total}. {given}")
        if read > longest:
            raise invalid(f"`inputs` must have less than {longest} tokens. Given: {read}")
        return room if asked is None else asked if asked <= ROUND else min(room, -(-asked // ROUND) * ROUND)

    def think(self, generation):
        async def end_at_once():
            yield Token(self.vocabulary.eos)

        if self.llama and not self.scripts and generation.forced is None:
            self.generations.append(generation)
            resume = partial(real_tokens, self.llama.url, generation)
            steps = resume()
        else:
            steps, resume = super().think(generation), end_at_once
        return bound(generation, steps, resume) if generation.regex and self.binds else steps
