"""Puts a chat's images into a raw prompt, and stands in for those that a model cannot see.

The template gets a secret placeholder for each image, as text. The prompt then shows where each one ended up.
"""

import re
from typing import Any

from msgspec.structs import replace

from chatshim.markers import broken, secret_digits
from chatshim.plan import IMAGE_MARKER, TextPrompt
from chatshim.policy import bos
from chatshim.profile import Profile
from chatshim.request import Change, Message, Request

Part = dict[str, Any]

NOTE = "[An image was left out here, since this model cannot see images.]"

_SECRET = secret_digits()
_PLACEHOLDER = re.compile(rf"{_SECRET}(\d{{9}})")
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")
_NOTED = Change("image-note", "The model cannot see, so an image in a tool's result became a note.")


def note_unseen(request: Request, profile: Profile, changes: list[Change]) -> Request:
    """Replaces the images in tools' results by a note if the model cannot see, so that an agent can go on."""
    if profile.model_info.images != "none":
        return request
    messages = request.messages or []
    noted = [_with_notes(turn) if turn.parts and turn.role == "tool" else turn for turn in messages]
    if noted == messages:
        return request
    changes.append(_NOTED)
    return replace(request, messages=noted)


def _with_notes(result: Message) -> Message:
    parts = [{"type": "text", "text": NOTE} if part["type"] == "image_url" else part for part in result.parts]
    texts = [part["text"] for part in parts if part["type"] == "text"]
    return replace(result, content="\n".join(texts), parts=tuple(parts) if len(texts) < len(parts) else ())


def can_go_raw(request: Request, profile: Profile) -> bool:
    """Whether a raw prompt can carry all of the chat's media, and still get the BOS that it should."""
    media = [part for turn in request.messages or () for part in turn.parts if part["type"] != "text"]
    if not media:
        return True
    if profile.model_info.images != "raw route" or not all(map(_is_inline_image, media)):
        return False
    # The server's tokenizer always adds its tokens to a prompt with images.
    mode = bos.mode_for(request, profile)
    is_written = bool(profile.templating and profile.templating.chat.writes_bos)
    wants_bos = mode in ("auto", "always") or (mode == "template" and is_written)
    return not profile.model_info.added_after and (wants_bos or not profile.adds_bos)


def _is_inline_image(part: Part) -> bool:
    image = part.get("image_url") if part["type"] == "image_url" else None
    url = image.get("url") if isinstance(image, dict) else None
    return isinstance(url, str) and bool(_DATA_URL.match(url))


def take_out(messages: list[Message]) -> tuple[list[Message], list[str]]:
    """Returns the messages with a placeholder for each image, and the images in base64."""
    images: list[str] = []

    def as_text(part: Part) -> str:
        if part["type"] == "text":
            return str(part["text"])
        images.append(part["image_url"]["url"].partition(",")[2])
        return f"{_SECRET}{len(images) - 1:09}"

    def flattened(turn: Message) -> Message:
        # As on llama.cpp's chat route, nothing stands between an image and a text.
        return replace(turn, content="".join(map(as_text, turn.parts)), parts=())

    return [flattened(turn) if turn.parts else turn for turn in messages], images


def put_back(prompt: TextPrompt, images: list[str]) -> TextPrompt:
    """Returns the prompt with a marker for each placeholder, and with the images in that order."""
    text = broken(IMAGE_MARKER, prompt.text)
    shown = tuple(images[int(index)] for index in _PLACEHOLDER.findall(text))
    return replace(prompt, pieces=[_PLACEHOLDER.sub(IMAGE_MARKER, text)], images=shown)
