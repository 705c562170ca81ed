"""The wire formats of the fakes' OpenAI routes. Each server's module overrides what it does differently."""

from typing import ClassVar

from tests.servers.fake import DONE, Playback
from tests.servers.script import Delta


def flatten(message):
    """A message with its content as one string, which is how servers hand it to a template."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    return message | {"content": content}


class OpenAiReply(Playback):
    done = DONE
    objects: ClassVar = ("text_completion", "text_completion")
    """The `object` of a whole reply, and of a chunk."""
    reasons: ClassVar = {"length": "length", "eos": "stop", "stop": "stop", None: None}

    def __init__(self, fake, generations, body):
        super().__init__(fake, generations, bool(body.get("stream")))
        self.body = body

    def content(self, generation, tokens, fields):
        """The fields of a choice that hold these tokens."""
        return {
            "text": "".join(token.text for token in tokens),
            "logprobs": self.logprobs(generation, tokens),
        }

    def logprobs(self, generation, tokens):
        def entry(token):
            piece = self.fake.vocabulary.bytes(token.id)
            return {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": token.logprob}

        if not self.body.get("logprobs"):
            return None
        tops = [[entry(other) for other in token.top[: generation.alternatives]] for token in tokens]
        return {"content": [entry(t) | {"top_logprobs": top} for t, top in zip(tokens, tops, strict=True)]}

    def reason(self, generation):
        called = generation.finish == "eos" and generation.fields.get("tool_calls")
        return "tool_calls" if called else self.reasons[generation.finish]

    def choice(self, generation, tokens, fields):
        content = self.content(generation, tokens, fields)
        return {"index": generation.index, **content, "finish_reason": self.reason(generation)}

    def envelope(self, choices, **more):
        head = {
            "id": "cmpl-fake",
            "object": self.objects[self.stream],
            "created": 1,
            "model": self.fake.model,
        }
        return {**head, "system_fingerprint": "fake", "choices": choices, **more}

    def usage(self):
        # The choices of one prompt share its list of ids, and count it once.
        prompt = sum({id(each.prompt_ids): len(each.prompt_ids) for each in self.generations}.values())
        written = sum(len(each.tokens) for each in self.generations)
        return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}

    def events(self, generation, step):
        tokens, fields = ([], step.fields) if isinstance(step, Delta) else ([step], {})
        return [self.envelope([self.choice(generation, tokens, fields)])]

    def closing_events(self):
        wanted = (self.body.get("stream_options") or {}).get("include_usage")
        return [self.envelope([], usage=self.usage())] if wanted else []

    def whole(self):
        choices = [self.choice(each, each.tokens, each.fields) for each in self.generations]
        return self.envelope(choices, usage=self.usage())


class ChatReply(OpenAiReply):
    objects: ClassVar = ("chat.completion", "chat.completion.chunk")

    def content(self, generation, tokens, fields):
        message = {"role": "assistant", "content": "".join(token.text for token in tokens), **fields}
        return {"delta" if self.stream else "message": message, "logprobs": self.logprobs(generation, tokens)}
