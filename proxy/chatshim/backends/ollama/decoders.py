"""Decodes the lines of Ollama's `/api/generate` and `/api/chat`."""

import msgspec

from chatshim.backends.chat_route import ChatDecoder
from chatshim.backends.http.client import Json
from chatshim.events import Text
from chatshim.plan import Plan


class LineDecoder(ChatDecoder):
    """Reads each line as the chunk of OpenAI's chat that it amounts to."""

    def read(self, payload: Json) -> None:
        message = payload.get("message") or {"content": payload["response"]}
        delta = {"content": message.get("content"), "reasoning": message.get("thinking")}
        if calls := message.get("tool_calls"):
            delta["tool_calls"] = [
                _chunk_call(len(self.calls) + at, call["function"]["name"], call["function"]["arguments"])
                for at, call in enumerate(calls)
            ]
        choice = {"delta": delta, "logprobs": {"content": payload.get("logprobs")}}
        chunk: Json = {"choices": [choice]}
        if payload["done"]:
            choice["finish_reason"] = payload["done_reason"]
            counts = (payload.get(key, 0) for key in ("prompt_eval_count", "eval_count"))
            chunk["usage"] = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True))
        super().read(chunk)


class _Call(msgspec.Struct):
    name: str
    arguments: msgspec.Raw


class ForcedCallDecoder(LineDecoder):
    """Decodes a reply that a schema holds to an object with a tool's `name` and `arguments`."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._parts: list[str] = []

    def content(self, text: str) -> None:
        self._parts.append(text)

    def read(self, payload: Json) -> None:
        super().read(payload)
        if self.reason is None or self.calls:
            return
        text = "".join(self._parts)
        try:
            call = msgspec.json.decode(text, type=_Call)
        except (ValueError, RecursionError):
            if self.reason != "length":
                self.emit(Text(text))
        else:
            self.emit_call(0, _chunk_call(0, call.name, call.arguments))


def _chunk_call(index: int, name: str, arguments: object) -> Json:
    return {"index": index, "function": {"name": name, "arguments": msgspec.json.encode(arguments).decode()}}
