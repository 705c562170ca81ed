"""Sends a prompt with images to llama.cpp, which takes it as one string with a marker for each image."""

from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.errors import BadRequest
from chatshim.markers import broken
from chatshim.plan import IMAGE_MARKER, TextPrompt
from chatshim.profile import ImageSupport


def image_support(props: Json) -> ImageSupport:
    """Reads from `/props` how the model takes images. Older builds do not show their marker."""
    if props.get("modalities", {}).get("vision") is False:
        return "none"
    return "raw route" if props.get("media_marker") else "chat route"


def multimodal_prompt(backend: Backend, prompt: TextPrompt, media_marker: str) -> Json:
    """Returns the `prompt` field. The server's own marker is broken wherever the text spells it."""
    texts = prompt_string(backend, prompt).split(IMAGE_MARKER, len(prompt.images))
    text = media_marker.join(broken(media_marker, text) for text in texts)
    return {"prompt_string": text, "multimodal_data": prompt.images}


def prompt_string(backend: Backend, prompt: TextPrompt) -> str:
    """Returns the text of a prompt with images, to which the server always adds its tokenizer's tokens."""
    model_info = backend.model_info
    if len(prompt.pieces) > 1:
        raise BadRequest("A prompt with images cannot keep a control token as text.", "prompt")
    if not model_info.added_before:
        return prompt.text
    if not prompt.text.startswith(model_info.bos or ""):
        raise BadRequest("llama.cpp adds a BOS to a prompt with images, which it must not have.", "prompt")
    return backend.after_bos(prompt).text
