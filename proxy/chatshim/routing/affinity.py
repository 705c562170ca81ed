"""Assigns each conversation to a replica, by a hash that every worker computes without shared state."""

import hashlib
import re
from os.path import commonprefix

from chatshim import samples
from chatshim.errors import ApiError
from chatshim.profile import Templating
from chatshim.request import Message, Request

PROMPT_HEAD = 2048
"""How much of a raw prompt identifies its conversation, if no turns can be seen in it."""

_FINAL_LABEL = re.compile(r"(\n[^\n:]{1,32}:)\s*\Z")


def conversation(request: Request, cue: str | None) -> bytes:
    """Returns a digest of the text before the first reply, which every later turn repeats."""
    if key := request.extra.get("prompt_cache_key"):
        opening = str(key)
    elif request.messages is not None:
        opening = _chat_opening(request.messages)
    else:
        opening = _prompt_opening(request.prompts[0], cue) if request.prompts else ""
    return hashlib.blake2b(opening.encode(), digest_size=16).digest()


def rank(conversation: bytes, url: str) -> bytes:
    """Returns a rendezvous hash. The lowest wins, so a replica that comes or goes moves only its share."""
    return hashlib.blake2b(conversation + url.encode(), digest_size=8).digest()


def find_reply_cue(templating: Templating | None) -> str | None:
    """Returns what the template writes between a user's text and the reply, whether past or to come."""
    if templating is None:
        return None
    chat, notation = templating.chat, templating.reply.notation
    try:
        prompts = [chat.render(chat.fit(samples.chat(roles), [], notation)) for roles in ("u", "uau")]
    except ApiError:
        return None
    endings = [prompt.partition(samples.text(0))[2] for prompt in prompts]
    return commonprefix(endings).strip() or None  # noqa: RUF071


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
