"""Finds the flags that shape llama.cpp's chat route, which `/props` does not show."""

from chatshim import samples
from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json
from chatshim.errors import BadRequest


async def find_chat_defaults(backend: Backend) -> Json:
    """Returns the request fields that stand for `--reasoning-format none` and `--verbose`, where given."""
    # For a prompt of no tokens, the server reports its settings and evaluates nothing.
    body = {"model": backend.model, "prompt": [[]]}
    raw = await backend.ask("/completion", body, patient=True)
    defaults: Json = {}
    if raw["generation_settings"]["reasoning_format"] == "none":
        defaults["reasoning_format"] = "none"
    if "__verbose" in await backend.ask("/v1/completions", body, patient=True):
        defaults["verbose"] = True
    return defaults


async def continues_final_turn(backend: Backend) -> bool:
    """Returns False under `--no-prefill-assistant`."""
    body = samples.request_body(samples.chat("ua")) | {"model": backend.model}
    try:
        rendered = await backend.ask("/apply-template", body)
    except BadRequest:  # Some builds refuse a prefill while thinking is on, which shows that they tried one.
        return True
    return str(rendered["prompt"]).endswith(samples.text(1))
