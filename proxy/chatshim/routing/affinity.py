"""Which replica a conversation belongs to. Every worker and pod works it out alike, with no shared state."""

import hashlib
import re
from itertools import takewhile

from chatshim.errors import ApiError
from chatshim.profile import Templating
from chatshim.request import Message, Request

PROMPT_HEAD = 2048
"""How much stands for a raw prompt in which no turns can be seen."""

_FINAL_LABEL = re.compile(r"(\n[^\n:]{1,32}:)\s*\Z")
_ASKED, _ANSWERED = "zqaskedqz", "zqansweredqz"


def conversation(request: Request, cue: str | None) -> bytes:
    """A digest of all before the first reply, which later turns repeat and other conversations do not."""
    if key := request.extra.get("prompt_cache_key"):
        opening = str(key)
    elif request.messages is not None:
        opening = _chat_opening(request.messages)
    else:
        opening = _prompt_opening(request.prompts[0], cue) if request.prompts else ""
    return hashlib.blake2b(opening.encode(), digest_size=16).digest()


def rank(conversation: bytes, url: str) -> bytes:
    """The lowest wins, so a replica that comes or goes moves only its own share of the conversations."""
    return hashlib.blake2b(conversation + url.encode(), digest_size=8).digest()


def find_reply_cue(templating: Templating | None) -> str | None:
    """What the template writes between a user's text and the reply, be that past or to come."""
    if templating is None:
        return None
    chat, notation = templating.chat, templating.reply.notation
    turns = [Message("user", _ASKED), Message("assistant", _ANSWERED), Message("user", "?")]
    try:
        coming, past = (
            chat.render(chat.fit(turns[:count], [], notation)).partition(_ASKED)[2] for count in (1, 3)
        )
    except ApiError:
        return None
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(coming, past, strict=False))
    return "".join(letter for letter, _ in alike).strip() or None


def _chat_opening(messages: list[Message]) -> str:
    texts, asked = [], False
    for message in messages:
        if asked and message.role == "assistant":
            break
        asked = asked or message.role == "user"
        texts.append(message.content)
    return "".join(texts)


def _prompt_opening(prompt: str | list[int], cue: str | None) -> str:
    if isinstance(prompt, list):
        return str(prompt[:PROMPT_HEAD])
    if cue and (end := prompt.find(cue)) >= 0:
        return prompt[:end]
    # A plain transcript ends in the label under which the model has written before, such as "Assistant:".
    if label := _FINAL_LABEL.search(prompt[-64:]):
        return prompt[: prompt.index(label[1])]
    return prompt[:PROMPT_HEAD]
