"""Gives the logprobs of a prompt's tokens, which llama.cpp reports only for tokens that it generates.

A grammar of token rules makes it generate the prompt again, and it reports each logprob from before the
grammar. A token that cannot be forced or is not reported is looked up among the likeliest at its place.
"""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import groupby

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace
from multidict import CIMultiDict

from chatshim.backends.base import Backend, UpstreamRequest
from chatshim.backends.decoder import ResponseDecoder
from chatshim.backends.generation import generate
from chatshim.backends.http.client import Json
from chatshim.backends.http.errors import malformed_reply
from chatshim.errors import BadRequest
from chatshim.events import Logprob
from chatshim.markers import MARKER
from chatshim.plan import Plan

CACHED_LOGPROBS = 200_000
"""The choices of one question share all but their last tokens, which would be generated again for each."""
LIST_LENGTHS = (256, 8192, 2**24)
"""How many of the likeliest tokens are asked for, in turn, until a token is among them."""

_SETTINGS = {"temperature": 0, "backend_sampling": False, "post_sampling_probs": False}


class PromptScorer:
    """Scores prompts on one model, and remembers the latest scores."""

    def __init__(self, backend: Backend, special_texts: dict[int, str], adapters_path: str) -> None:
        self._backend = backend
        self._special_texts = special_texts
        self._adapters_path = adapters_path
        self._cache: LRUCache[bytes, Logprob] = LRUCache(CACHED_LOGPROBS, lambda one: 1 + len(one.top or ()))

    async def score(self, plan: Plan) -> list[Logprob]:
        """Returns an entry for each token of the plan's prompt."""
        backend = self._backend
        await backend.room(plan)  # Refuses a prompt that is too long before any of it is generated.
        ids = [*await backend.prompt_tokens(plan)]
        keys = [*_prefix_keys(ids, await self._conditions(plan))]
        may_reuse = plan.request.extra.get("cache_prompt", True)
        scores = [self._cache.get(key) if may_reuse else None for key in keys]
        pieces = await self._pieces(ids)
        scores[0] = Logprob(_text(pieces[0]), None)

        def must_force(place: int) -> bool:
            return scores[place] is None and self._can_force(pieces[place])

        for places in [[*run] for is_forced, run in groupby(range(len(ids)), must_force) if is_forced]:
            for place, entry in await self._force(plan, ids, places[0], places[-1] + 1):
                scores[place] = self._logprob(plan, pieces[place], entry["logprob"], entry)
        found = [
            score or await self._look_up(plan, ids[:place], ids[place], pieces[place])
            for place, score in enumerate(scores)
        ]
        self._cache.update(zip(keys, found, strict=True))
        return found

    async def _conditions(self, plan: Plan) -> bytes:
        """Returns all that a score depends on, apart from the tokens."""
        adapters = await self._backend.ask(self._adapters_path)
        return msgspec.json.encode([plan.request.logprobs, plan.request.extra.get("lora"), adapters])

    async def _pieces(self, ids: list[int]) -> list[str | list[int]]:
        """Returns each token's text, or its bytes if they are not whole characters."""
        body = {"model": self._backend.model, "content": ids, "with_pieces": True}
        return [token["piece"] for token in (await self._backend.ask("/tokenize", body))["tokens"]]

    def _can_force(self, piece: str | list[int]) -> bool:
        """Whether a token rule is sure to match. None matches an end token, and that kills the server."""
        if not isinstance(piece, str) or piece[:1] in ("", "\0"):
            return False
        return piece not in self._backend.model_info.special_tokens and not MARKER.search(piece)

    async def _force(self, plan: Plan, ids: list[int], start: int, end: int) -> list[tuple[int, Json]]:
        """Generates the tokens from `start` to `end`, and returns the server's entries with their places."""
        body = self._body(plan, ids[:start], end - start, max(plan.request.logprobs or 0, 1))
        body["grammar"] = "root ::= " + " ".join(f"<[{token}]>" for token in ids[start:end])
        body["stream"] = True  # Only a stream stops when the client leaves.
        reader = _EntryReader(plan)
        forcing = replace(plan, echo=None, request=replace(plan.request, max_tokens=end - start))
        request = UpstreamRequest("/completion", body, reader)
        try:
            async for _ in generate(self._backend, forcing, request, CIMultiDict(), lambda _: None):
                pass
        except BadRequest as error:
            raise _no_token_rules() if "grammar" in error.message else error from None
        entries = [(start + count - 1, entry) for count, entry in reader.entries]
        if any(entry["id"] != ids[place] for place, entry in entries):  # Some builds drop such a grammar.
            raise _no_token_rules()
        # An entry with no alternatives was not computed, as can happen for a draft model's token.
        return [(place, entry) for place, entry in entries if entry["top_logprobs"]]

    async def _look_up(self, plan: Plan, before: list[int], token: int, piece: str | list[int]) -> Logprob:
        """Finds a token in the server's list of the likeliest tokens after `before`."""
        for length in LIST_LENGTHS:
            # The server reports nothing if it generates part of a character.
            body = self._body(plan, before, 1, length) | {"grammar": 'root ::= "a"'}
            reply = await self._backend.ask("/completion", body, patient=True)
            entry = reply["completion_probabilities"][0]
            for other in entry["top_logprobs"]:
                if other["id"] == token:
                    return self._logprob(plan, piece, other["logprob"], entry)
        raise malformed_reply(f"has no logprob for the token {token}")

    def _body(self, plan: Plan, prompt: list[int], tokens: int, alternatives: int) -> Json:
        shared = {name: value for name, value in plan.request.extra.items() if name in ("lora", "id_slot")}
        asked = {"prompt": prompt, "n_predict": tokens, "n_probs": alternatives}
        fields = ["stop", "tokens_predicted", "completion_probabilities"]
        return {"model": self._backend.model, **shared, **asked, **_SETTINGS, "response_fields": fields}

    def _logprob(self, plan: Plan, piece: str | list[int], logprob: float, entry: Json) -> Logprob:
        """Returns a token's score, with the likeliest tokens of the server's entry for its place."""
        likeliest = entry["top_logprobs"][: plan.request.logprobs]
        texts = self._special_texts  # The server leaves the text of a special token out.
        top = [Logprob(texts.get(one["id"], one["token"]), one["logprob"]) for one in likeliest]
        return Logprob(_text(piece), logprob, top=top)


class _EntryReader(ResponseDecoder):
    """Collects a stream's logprob entries, each with the number of tokens generated up to it."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.entries: list[tuple[int, Json]] = []

    def read(self, payload: Json) -> None:
        if payload["stop"]:
            self.reason = "length"
        else:
            count = payload["tokens_predicted"]
            self.entries += [(count, entry) for entry in payload.get("completion_probabilities", ())]


def _prefix_keys(ids: list[int], conditions: bytes) -> Iterator[bytes]:
    """Yields for each token a digest of the conditions and of the prompt up to that token."""
    digest = blake2b(conditions, digest_size=16)
    for token in ids:
        digest.update(b",%d" % token)
        yield digest.digest()


def _text(piece: str | list[int]) -> str:
    return piece if isinstance(piece, str) else bytes(piece).decode(errors="replace")


def _no_token_rules() -> BadRequest:
    message = (
        "'echo' with 'logprobs' asks for the scores of the prompt, which this build of llama.cpp cannot "
        "give, since its grammars have no token rules. Use a current build."
    )
    return BadRequest(message, "echo", "unsupported_parameter")
