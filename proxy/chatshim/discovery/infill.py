"""Finds a model's fill-in-the-middle format from the tokens that it has."""

import re

from chatshim.backends.base import Backend
from chatshim.markers import marker_like
from chatshim.profile import Infill

_FORMATS = (
    "<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>",
    "<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>",
    "<fim-prefix>{prefix}<fim-suffix>{suffix}<fim-middle>",
    "<|code_prefix|>{prefix}<|code_suffix|>{suffix}<|code_middle|>",
    "<｜fim▁begin｜>{prefix}<｜fim▁hole｜>{suffix}<｜fim▁end｜>",
    "<[fim-suffix]>{suffix}<[fim-prefix]>{prefix}<[fim-middle]>",
    "<PRE> {prefix} <SUF>{suffix} <MID>",
    "[SUFFIX]{suffix}[PREFIX]{prefix}",
)
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|file_separator|>", "<file_sep>", "<EOT>")


def _markers(fim_format: str) -> list[str]:
    return marker_like(re.sub(r"\{prefix\}|\{suffix\}", " ", fim_format))


async def find_infill(backend: Backend, configured: str | None) -> tuple[Infill | None, dict[str, int]]:
    """Returns the format, and those of its markers that are single tokens."""
    formats = (configured,) if configured else _FORMATS
    tokens = await backend.single_tokens([*_ENDS, *(marker for each in formats for marker in _markers(each))])
    for each in formats:
        if configured or tokens.keys() >= set(_markers(each)):
            own = {marker: tokens[marker] for marker in (*_markers(each), *_ENDS) if marker in tokens}
            return Infill(each, tuple(own)), own
    return None, {}
