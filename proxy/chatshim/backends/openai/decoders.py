"""Decodes the replies of any server's `/v1/completions`."""

from chatshim.backends.chat_route import ChatDecoder
from chatshim.backends.http.client import Json


class TextDecoder(ChatDecoder):
    """Reads each chunk as a chat's, whose form some servers use here for logprobs already."""

    def read(self, payload: Json) -> None:
        for choice in payload["choices"]:
            choice["delta"] = {"content": choice["text"]}
            if "tokens" in (logprobs := choice.get("logprobs") or {}):
                rows = zip(
                    logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True
                )
                choice["logprobs"] = {"content": [_entry(*row) for row in rows]}
        super().read(payload)


def _entry(token: str, logprob: float, top: dict[str, float] | None = None) -> Json:
    others = [_entry(*other) for other in (top or {}).items()]
    return {"token": token, "logprob": logprob, "top_logprobs": others}
