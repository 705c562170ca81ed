"""The wire formats of TGI's generating routes."""

import json
from typing import ClassVar

from tests.servers.fake import Playback
from tests.servers.openai_routes import ChatReply, OpenAiReply
from tests.servers.script import Answer

REASONS = {"length": "length", "eos": "eos_token", "stop": "stop_sequence"}


def generated_text(generation):
    """The text without special tokens. It is empty if the output ends inside a character."""
    vocabulary = generation.vocabulary
    text = vocabulary.decode(token.id for token in generation.tokens if token.id not in vocabulary.special)
    return "" if text.endswith("\ufffd") else text


class NativeReply(Playback):
    """`prefix` goes before the text, and `listed` puts a whole reply in an array, as the route `/` does."""

    def __init__(self, fake, generation, stream, prefix, listed):
        super().__init__(fake, [generation], stream)
        self.prefix, self.listed = prefix, listed

    def token(self, token, text=None):
        vocabulary = self.fake.vocabulary
        text = vocabulary.decode([token.id]) if text is None else text
        return {
            "id": token.id,
            "text": text,
            "logprob": token.logprob,
            "special": token.id in vocabulary.special,
        }

    def top(self, generation, token):
        return [self.token(other) for other in token.top[: generation.alternatives]]

    def details(self, generation):
        counts = {"generated_tokens": len(generation.tokens), "seed": generation.seed}
        return {"finish_reason": REASONS[generation.finish], **counts}

    def events(self, generation, step):
        data = {"index": len(generation.tokens), "token": self.token(step, step.text)}
        data |= {"generated_text": None, "details": None}
        if generation.alternatives:
            data["top_tokens"] = self.top(generation, step)
        if generation.finish:
            data["generated_text"] = self.prefix + generated_text(generation)
        if generation.finish and generation.parameters.details:
            data["details"] = self.details(generation) | {"input_length": len(generation.prompt_ids)}
        return [self.fake.checked("StreamResponse", data)]

    def whole(self):
        (generation,) = self.generations
        data = {"generated_text": self.prefix + generated_text(generation)}
        if generation.parameters.details or generation.parameters.decoder_input_details:
            tokens = [self.token(token, token.text) for token in generation.tokens]
            data["details"] = self.details(generation) | {"prefill": [], "tokens": tokens}
            if generation.alternatives:
                data["details"]["top_tokens"] = [self.top(generation, token) for token in generation.tokens]
        self.fake.checked("GenerateResponse", data)
        counts = {"x-prompt-tokens": generation.prompt_ids, "x-generated-tokens": generation.tokens}
        return Answer(
            200, [data] if self.listed else data, {name: str(len(ids)) for name, ids in counts.items()}
        )


class CompletionReply(OpenAiReply):
    def content(self, generation, tokens, fields):
        return {"text": tokens[0].text if self.stream else generated_text(generation), "logprobs": None}

    def reason(self, generation):
        return (
            "stop" if generation.finish == "eos" and not self.stream else REASONS.get(generation.finish, "")
        )

    def envelope(self, choices, **more):
        if self.stream and choices[0]["finish_reason"]:
            more["usage"] = OpenAiReply(self.fake, [self.generations[choices[0]["index"]]], self.body).usage()
        data = super().envelope(choices, **more) | {"id": ""}
        return self.fake.checked("CompletionFinal" if "usage" in data else "Chunk", data)

    def closing_events(self):
        return []

    def whole(self):
        # Choices come in the order in which they finished.
        self.generations = sorted(self.generations, key=lambda generation: len(generation.tokens))
        return super().whole()


class TgiChatReply(ChatReply):
    reasons: ClassVar = REASONS | {"eos": "stop", None: None}

    def content(self, generation, tokens, fields):
        text = "".join(token.text for token in tokens if token.id not in generation.vocabulary.special)
        message = {"role": "assistant", "content": text if self.stream else generated_text(generation)}
        return {"delta" if self.stream else "message": message, "logprobs": self.logprobs(generation, tokens)}

    def logprobs(self, generation, tokens):
        found = super().logprobs(generation, tokens)
        for entry in found["content"] if found else []:
            for each in (entry, *entry["top_logprobs"]):
                del each["bytes"]
        return found

    def envelope(self, choices, **more):
        data = super().envelope(choices, **more) | {
            "id": "",
            "model": self.body.get("model") or self.fake.model,
        }
        return self.fake.checked("ChatCompletionChunk" if self.stream else "ChatCompletion", data)


class ToolReply(TgiChatReply):
    """One call, read from the JSON that the tool grammar made the model write."""

    def events(self, generation, step):
        return super().events(generation, step) if generation.finish else []

    def reason(self, generation):
        return None if self.stream else super().reason(generation)

    def content(self, generation, tokens, fields):
        if generation.finish != "eos":
            raise self.fake.tool_error("Failed to parse generated text")
        arguments = json.loads(generated_text(generation))["function"]
        function = {"name": arguments.pop("_name"), "arguments": json.dumps(arguments)}
        call = {"id": "0", "type": "function", "function": function} | ({"index": 0} if self.stream else {})
        return {
            "delta" if self.stream else "message": {"role": "assistant", "tool_calls": [call]},
            "logprobs": None,
        }
