"""The text of each of a prompt's tokens, in at most two calls however long it is."""

from collections.abc import Iterable
from itertools import groupby

from msgspec import Struct

from chatshim.backends.base import Backend
from chatshim.errors import BadRequest

Run = tuple[int, ...]


class Spelled(Struct):
    ids: Run
    """One token, or several that each hold only a part of a character."""
    text: str
    control: bool


async def spell_tokens(backend: Backend, tokens: Iterable[int]) -> list[Spelled] | None:
    """None where the server cannot turn ids into text."""
    controls: dict[Run, str] = {(token,): text for text, token in backend.served.controls.items()}
    if not controls:
        return None
    singles: list[Run] = [(token,) for token in tokens]
    texts = dict(controls)

    async def learn(runs: Iterable[Run]) -> None:
        # After a control token, a token keeps the space that SentencePiece drops at the start of a text.
        if unknown := [run for run in dict.fromkeys(runs) if run not in texts]:
            fence = max(controls, key=lambda run: len(controls[run]))
            text = await backend.detokenize([token for run in unknown for token in fence + run])
            texts.update(zip(unknown, text.split(controls[fence])[1:], strict=True))

    try:
        await learn(singles)
        runs: list[Run] = []
        for is_partial, group in groupby(singles, lambda run: "\N{REPLACEMENT CHARACTER}" in texts[run]):
            alike = list(group)
            runs += [tuple(token for (token,) in alike)] if is_partial else alike
        await learn(runs)
    except (BadRequest, ValueError):
        return None
    return [Spelled(run, texts[run], run in controls) for run in runs]
