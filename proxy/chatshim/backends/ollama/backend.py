"""Discovers a model on Ollama, and writes plans as requests in its own API."""

import re

import msgspec

from chatshim.backends.base import UpstreamRequest
from chatshim.backends.common_tokens import COMMON_TOKENS
from chatshim.backends.http.client import Json
from chatshim.backends.http.errors import malformed_reply
from chatshim.backends.ollama.chat import chat_fields
from chatshim.backends.ollama.decoders import ForcedCallDecoder, LineDecoder
from chatshim.backends.openai.gguf_server import GgufServer
from chatshim.errors import ApiError, BadRequest
from chatshim.grammar import portable_schema
from chatshim.plan import Plan, ServerChat
from chatshim.profile import BackendCapabilities, ModelInfo
from chatshim.request import Change
from chatshim.templates.gguf_metadata import chat_templates

MAX_TOP_LOGPROBS = 20
SEEDS = 2**31

_FIELDS = frozenset(
    {"top_k", "min_p", "typical_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}
    | {"repeat_penalty", "repeat_last_n"}
)
_UNCUT = {"truncate": False, "shift": False}
_NO_TEMPLATE = ("", "{{ .Prompt }}")
"""What it reports for a model whose template it did not recognise. A chat would lose its roles."""
_HIDES_CONTROL_TOKENS_FROM = (0, 30)


class Ollama(GgufServer):
    capabilities = BackendCapabilities(
        "ollama", _FIELDS, _FIELDS, grammar="json_schema", takes_ids=False, shows_chat_prompts=False
    )
    keep_alive = True
    checks_model_name = True
    # The relay would put the served model's name in place of the one to be pulled, copied or deleted.
    unrelayed_paths = tuple(f"/api/{verb}" for verb in ("pull", "push", "create", "copy", "delete", "blobs"))
    schema_field = "format"

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        """Its names are `[[HOST/]OWNER/]MODEL:TAG`, and the owner's default is `library`."""
        owner, name = f"library/{model_entry['id']}".split("/")[-2:]
        return ":" in name and model_entry.get("owned_by") == owner

    @property
    def revision(self) -> object:
        return self.model_entry.get("created")

    async def identity(self) -> object:
        loaded = await self._loaded()
        return [loaded.get("digest"), loaded.get("context_length")] if loaded else None

    async def _loaded(self) -> Json:
        running = (await self.ask("/api/ps"))["models"] or ()
        return next((entry for entry in running if entry["name"] == self.model), {})

    async def discover(self) -> ModelInfo:
        shown = await self.ask("/api/show", {"model": self.model, "verbose": True})
        metadata, modelfile = shown.get("model_info") or {}, shown.get("modelfile", "")
        self._sets_repeat_penalty = "repeat_penalty" in shown.get("parameters", "")
        if not (metadata.get("tokenizer.ggml.tokens") and "completion" in shown.get("capabilities", ())):
            reason = "it is not a local model that generates text"
            return ModelInfo((), None, no_rendering=reason, assumed_tokens=COMMON_TOKENS)

        info = await self.describe(metadata)
        template = shown.get("template", "")
        if "{%" in template:
            info.template, info.template_origin = template, "from the server"
        elif path := re.search("^FROM (.+)$", modelfile, re.MULTILINE):
            info.variants = chat_templates(await self.read_file(path[1]))
            info.template = info.variants.pop("default", None)
        info.templates_chats = template.strip() not in _NO_TEMPLATE or "\nRENDERER " in modelfile
        info.default_system = shown.get("system")
        info.images = "chat route" if "vision" in shown["capabilities"] else "none"
        info.context = (await self._loaded()).get("context_length")
        return info

    async def count_on_server(self, text: str) -> int:
        options = {"num_predict": 1}
        if context := (await self._loaded()).get("context_length"):
            options["num_ctx"] = context  # With another size than it has, the model would be loaded again.
        body = {"model": self.model, "prompt": text, "raw": True, "stream": False, "options": options}
        return int((await self.ask("/api/generate", body | _UNCUT))["prompt_eval_count"])

    async def hidden_tokens(self, tokens: dict[str, int]) -> frozenset[str]:
        version = tuple(map(int, re.findall(r"\d+", (await self.ask("/api/version"))["version"])))
        return self.control_tokens.intersection(tokens if version >= _HIDES_CONTROL_TOKENS_FROM else ())

    async def build_request(self, plan: Plan) -> UpstreamRequest:
        prompt = plan.prompt
        if isinstance(prompt, ServerChat):
            path, body = "/api/chat", self.chat_body(plan, prompt)
        elif text := await self.wire_prompt(prompt):
            # Without `think: false`, it would take the reasoning out of even a raw reply.
            path, body = "/api/generate", self.shared_fields(plan) | {"raw": True, "think": False}
            body["prompt"] = text
            body["options"]["stop"] = []
            if "format" in body and plan.parser_config and plan.parser_config.thinking == "open":
                # A schema holds from the first token. The answer follows in a second generation.
                del body["format"]
                body["options"]["stop"] = [plan.parser_config.format.close_reasoning.strip()]
        else:
            message = (
                "Ollama cannot generate from a BOS alone: it adds its own, and needs a prompt beside it."
            )
            raise BadRequest(message, "prompt", "empty_prompt")
        is_forced = "format" in body and plan.constraints and plan.constraints.call_required
        return UpstreamRequest(path, body, ForcedCallDecoder(plan) if is_forced else LineDecoder(plan))

    def shared_fields(self, plan: Plan) -> Json:
        request, extra = plan.request, plan.request.extra
        own = extra.get("options")
        options: Json = {} if self._sets_repeat_penalty else {"repeat_penalty": 1.0}  # Its default is 1.1.
        options |= own if isinstance(own, dict) else {}
        options |= {name: extra[name] for name in _FIELDS & extra.keys()} | request.sampling
        if "repetition_penalty" in options:
            options["repeat_penalty"] = options.pop("repetition_penalty")
        if request.sampling.get("seed", -1) != -1:
            options["seed"] %= SEEDS
        if request.max_tokens is not None:
            options["num_predict"] = request.max_tokens
        body = {"model": self.model, "options": options, **_UNCUT, **self.grammar_field(plan)}
        if "keep_alive" in extra:
            body["keep_alive"] = extra["keep_alive"]
        if request.logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": min(request.logprobs, MAX_TOP_LOGPROBS)}
        return body

    def grammar_field(self, plan: Plan) -> Json:
        # Its chat route ignores `tool_choice`, so a required call needs its schema there too.
        constraints = plan.constraints
        schema = (
            constraints.grammars.get("closed") if constraints and constraints.call_required else plan.grammar
        )
        return {"format": msgspec.json.decode(schema)} if schema else {}

    def chat_body(self, plan: Plan, chat: ServerChat) -> Json:
        return self.shared_fields(plan) | chat_fields(plan, chat)

    async def unfinished(self, request: UpstreamRequest) -> ApiError:
        return malformed_reply("ended before the generation did, as Ollama's does after 31 equal tokens")

    def sanitize_request(self, body: Json) -> list[Change]:
        """Loosens the schema of a relayed request, since some keywords kill the model's process."""
        if not isinstance(body.get("format"), dict):
            return []
        schema, dropped = portable_schema(body["format"])
        if schema == body["format"]:
            return []
        body["format"] = schema
        loosened = Change(
            "crash-screen", "'format' was rewritten in keywords that Ollama takes without harm."
        )
        return [loosened, *(Change("relaxed", place) for place in dropped)]

    def status_of(self, details: Json, message: str, status: int | None) -> int:
        is_bad_option = message.startswith('option "')
        return 400 if is_bad_option else super().status_of(details, message, status)
