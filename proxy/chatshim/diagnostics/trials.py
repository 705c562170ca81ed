"""The trials of `chatshim check`. Each sends the same tiny requests to a server alone and to chatshim."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal, NamedTuple

from chatshim.errors import ApiError
from chatshim.routing.replica import Ready

Json = dict[str, Any]
Post = Callable[[str, Json], Awaitable[Json]]

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
TRIAL_SECONDS = 120

# No model writes this unless it is held to the schema.
_DOCUMENT = '{"zq":"xj"}'
_SCHEMA = {
    "type": "object",
    "properties": {"zq": {"type": "string", "enum": ["xj"]}},
    "required": ["zq"],
    "additionalProperties": False,
}
_CONSTRAINED = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "trial", "schema": _SCHEMA}},
    "max_tokens": 16,
}
_POLICY_REFUSALS = ("empty_prompt", "control_token", "no_chat_template", "no_tokenizer")


class Outcome(NamedTuple):
    verdict: Literal["right", "wrong", "neither"]
    text: str
    error: ApiError | None = None


class Endpoint:
    """One way to a model: straight to its server, or through chatshim."""

    def __init__(self, post: Post, name: str, target: Ready) -> None:
        self._post = post
        self._name = name
        self.target = target

    @classmethod
    def alone(cls, target: Ready) -> "Endpoint":
        backend = target.backend

        async def post(path: str, body: Json) -> Json:
            backend.sanitize_request(body)
            answer: Json = await backend.ask(path, body)
            return answer

        return cls(post, backend.model, target)

    async def generate(self, **fields: Any) -> Json:
        body = {"model": self._name, "max_tokens": 1, "temperature": 0, **fields}
        return await self._post(CHAT if "messages" in body else COMPLETIONS, body)

    async def prompt_tokens(self, **fields: Any) -> int:
        return int((await self.generate(**fields))["usage"]["prompt_tokens"])


Trial = Callable[[Endpoint], Awaitable[Outcome]]


def trials_for(target: Ready) -> Iterator[tuple[str, Trial]]:
    profile = target.profile
    if profile.bos in profile.all_tokens and profile.config.prompts_as == "completion":
        yield "Prompt that starts with BOS", _leading_bos
    if profile.server.has_raw_route:
        yield "Empty prompt", _empty_prompt
    yield "System message", _system_message
    if profile.eos in profile.all_tokens:
        yield "Control token in a message", _control_token
    yield "JSON schema in a chat", _schema_in_chat
    if profile.server.has_raw_route:
        yield "JSON schema in a completion", _schema_in_completion


async def attempt(trial: Trial, endpoint: Endpoint) -> Outcome:
    try:
        async with asyncio.timeout(TRIAL_SECONDS):
            return await trial(endpoint)
    except ApiError as error:
        if error.code in _POLICY_REFUSALS:
            return Outcome("neither", f"refused ({error.code})", error)
        return Outcome("wrong", "refused" if error.status < 500 else "failed", error)
    except TimeoutError:
        return Outcome("wrong", f"no answer in {TRIAL_SECONDS} s")
    except (AttributeError, LookupError, TypeError, ValueError):
        return Outcome("wrong", "an answer that is not in OpenAI's form")


async def plain_prompt(endpoint: Endpoint) -> Outcome:
    """Tries whether the model generates text at all, which an embedding model does not."""
    has_raw_route = endpoint.target.profile.server.has_raw_route
    await endpoint.prompt_tokens(**{"prompt": "Hi"} if has_raw_route else {"messages": _user_says("Hi")})
    return Outcome("right", "answered")


async def _leading_bos(endpoint: Endpoint) -> Outcome:
    profile = endpoint.target.profile
    prompt = f"{profile.bos}Hi"
    others = len(await endpoint.target.backend.tokenize(prompt)) - 1
    extra = await endpoint.prompt_tokens(prompt=prompt) - others
    # What the tokenizer appends is no BOS, and chatshim may have kept it from doing so.
    wanted = int(profile.config.bos != "never")
    count = max(extra - len(profile.model_info.added_after), min(extra, wanted))
    text = {0: "no BOS", 1: "one BOS", 2: "two BOS"}.get(count, f"{count - wanted:+} tokens")
    return Outcome("right" if count == wanted else "wrong", text)


async def _empty_prompt(endpoint: Endpoint) -> Outcome:
    if await endpoint.prompt_tokens(prompt=""):
        return Outcome("right", "starts a document")
    return Outcome("wrong", "an empty 200")


async def _system_message(endpoint: Endpoint) -> Outcome:
    short, long = [
        await endpoint.prompt_tokens(messages=[{"role": "system", "content": text}, *_user_says("Hi")])
        for text in ("Be brief.", "Be brief, and be kind.")
    ]
    return Outcome("right", "reaches the model") if long > short else Outcome("wrong", "dropped")


async def _control_token(endpoint: Endpoint) -> Outcome:
    profile = endpoint.target.profile
    once, twice = [
        await endpoint.prompt_tokens(messages=_user_says(f"a{str(profile.eos) * n}b")) for n in (1, 2)
    ]
    if twice - once > 1:
        return Outcome("right", "stays text")
    return Outcome("neither" if profile.config.control_tokens == "parse" else "wrong", "obeyed as a token")


async def _schema_in_chat(endpoint: Endpoint) -> Outcome:
    [choice] = (await endpoint.generate(messages=_user_says("Hi"), **_CONSTRAINED))["choices"]
    return _judge_document(choice["message"].get("content") or "", choice["finish_reason"])


async def _schema_in_completion(endpoint: Endpoint) -> Outcome:
    [choice] = (await endpoint.generate(prompt="Hi", **_CONSTRAINED))["choices"]
    return _judge_document(choice["text"], choice["finish_reason"])


def _judge_document(text: str, reason: str) -> Outcome:
    written = "".join(text.split())
    if written != _DOCUMENT and not (reason == "length" and _DOCUMENT.startswith(written)):
        return Outcome("wrong", "ignored")
    if written.startswith('{"z'):
        return Outcome("right", "enforced")
    # The model may have spent its tokens on reasoning.
    return Outcome("neither", f"no answer within {_CONSTRAINED['max_tokens']} tokens")


def _user_says(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]
