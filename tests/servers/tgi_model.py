"""The model side of the TGI stand-in: stop strings, real text from llama.cpp, and the grammar."""

import contextlib
import json
from dataclasses import dataclass
from functools import cache

import aiohttp
from llguidance import LLMatcher, LLTokenizer

from tests.servers.generation import Generation, Token
from tests.servers.script import Error
from tests.servers.tgi_requests import Parameters

ROUND = 1024
"""TGI generates in rounds of this many tokens. It looks at the limit, and restarts a grammar, between two."""
CLOSERS = ('"', "}", "]", ",", ":", "0")


@dataclass
class TgiGeneration(Generation):
    parameters: Parameters | None = None
    regex: str | None = None
    seed: int | None = None
    """None when decoding is greedy."""

    def release(self, text):
        """A stop string stays in the text, and is noticed only at its very end."""
        written = "".join(token.text for token in self.tokens[-300:])[-300:] + text
        if len(self.tokens) >= self.max_tokens:
            self.finish = "length"
        elif not self.finish and any(written.endswith((stop, f"{stop}\n")) for stop in self.stop):
            self.finish = "stop"
        return text


async def real_tokens(url, generation):
    """Yield the tokens with which the llama.cpp at `url` continues the generation."""
    given, vocabulary = generation.parameters, generation.vocabulary
    body = {
        "prompt": generation.prompt_ids + [token.id for token in generation.tokens],
        "stream": True,
        "n_predict": generation.max_tokens - len(generation.tokens),
        "n_probs": 100 if generation.regex else 5,
        "temperature": (given.temperature or 1) if given.samples else 0,
        "seed": (generation.seed or 0) % (2**32 - 1),
        "top_k": given.top_k or 0,
        "top_p": given.top_p or 1,
        "typical_p": given.typical_p or 1,
        "min_p": 0,
        "repeat_penalty": given.repetition_penalty or 1,
    }
    async with aiohttp.request("POST", f"{url}/completion", json=body) as response:
        async for line in response.content:
            event = json.loads(line.removeprefix(b"data: ")) if line.strip() else {}
            if "error" in event:
                raise Error(event["error"]["message"], 424)
            for entry in event.get("completion_probabilities", []):
                # A character of several tokens comes whole, under the id of its last.
                whole = (
                    entry["id"] in vocabulary.special or vocabulary.decode([entry["id"]]) == event["content"]
                )
                top = [Token(other["id"], other["logprob"]) for other in entry["top_logprobs"]]
                for id in [entry["id"]] if whole else vocabulary.encode(event["content"]):
                    yield Token(id, entry["logprob"], top)
    yield Token(vocabulary.eos)  # reached only if llama.cpp's context is the smaller


@cache
def matcher_tokenizer(vocabulary):
    return LLTokenizer(vocabulary.tokenizer.to_str(), eos_token=vocabulary.eos)


def best_allowed(matcher, generation, token):
    """The likeliest token that the grammar allows. Failing that, one that leads towards its end."""
    vocabulary, allowed = generation.vocabulary, matcher.compute_logit_bias()
    closers = [vocabulary.eos, *(vocabulary.encode(text)[0] for text in CLOSERS)]
    spare = [Token(id, -20.0) for id in (*closers, allowed.index(max(allowed)))]
    best = next(other for other in (*token.top, *spare) if allowed[other.id])
    return Token(best.id, best.logprob, [best])


async def bound(generation, steps, resume):
    """Yield `steps`, keeping to the generation's regex. `resume()` goes on after an overruled token."""
    grammar = LLMatcher.grammar_from_regex(generation.regex)
    matcher = LLMatcher(matcher_tokenizer(generation.vocabulary), grammar, log_level=0)
    while True:
        async with contextlib.aclosing(steps):
            async for step in steps:
                if not isinstance(step, Token):
                    yield step
                    continue
                if len(generation.tokens) % ROUND == 0:
                    matcher.reset()
                if matcher.is_error():
                    raise Error(f"the grammar failed: {matcher.get_error()}", 424)
                ends = step.id == generation.vocabulary.eos
                fits = matcher.is_accepting() if ends else matcher.validate_tokens([step.id])
                token = step if fits else best_allowed(matcher, generation, step)
                matcher.consume_token(token.id)
                yield token
                if not fits:
                    break
        steps = resume()
