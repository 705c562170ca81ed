"""Finds the text of each of a prompt's tokens, in at most two calls however long it is."""

from collections.abc import Iterable
from itertools import groupby

from msgspec import Struct

from chatshim.backends.base import Backend
from chatshim.errors import BadRequest

Run = tuple[int, ...]


class TokenText(Struct):
    ids: Run
    """One token, or several that each hold only a part of a character."""
    text: str
    control: bool


async def token_texts(backend: Backend, tokens: Iterable[int]) -> list[TokenText] | None:
    """Returns the tokens with their texts, or None if the server cannot turn ids into text."""
    special: dict[Run, str] = {(token,): text for text, token in backend.model_info.special_tokens.items()}
    if not special:
        return None
    singles: list[Run] = [(token,) for token in tokens]
    texts = dict(special)

    async def look_up(runs: Iterable[Run]) -> None:
        # After a special token, a token keeps the space that SentencePiece drops at the start of a text.
        if unknown := [run for run in dict.fromkeys(runs) if run not in texts]:
            separator = max(special, key=lambda run: len(special[run]))
            text = await backend.detokenize([token for run in unknown for token in separator + run])
            texts.update(zip(unknown, text.split(special[separator])[1:], strict=True))

    try:
        await look_up(singles)
        runs: list[Run] = []
        for is_partial, group in groupby(singles, lambda run: "\N{REPLACEMENT CHARACTER}" in texts[run]):
            alike = list(group)
            runs += [tuple(token for (token,) in alike)] if is_partial else alike
        await look_up(runs)
    except (BadRequest, ValueError):
        return None
    return [TokenText(run, texts[run], run in special) for run in runs]
