"""Finds where a prompt leaves the closest earlier one, which is where a server's prefix cache ends."""

from collections.abc import Iterable

from chatshim.recording.recording import CacheReport, Recording

EXPECTED_CHARACTERS = 200


def compare(prompt: str, earlier: Iterable[Recording]) -> CacheReport:
    """Compares a prompt with each earlier prompt and its output. Of equally close ones, the first counts."""
    report, shared = CacheReport(), ""
    for recording in earlier:
        for generation in recording.generations:
            seen = generation.cached_text
            if not generation.prompt or not seen.startswith(shared):
                continue
            length = _shared_length(prompt, seen, len(shared))
            if length in (len(prompt), len(seen)):
                if length > len(shared) or report.diverged_at is not None:
                    report = CacheReport(None, recording.id)
            elif length > len(shared) or report.closest is None:
                report = CacheReport(length, recording.id, seen[length : length + EXPECTED_CHARACTERS])
            shared = prompt[:length]
    return report


def _shared_length(one: str, other: str, known: int) -> int:
    """Returns the length of the common prefix, which is at least `known`. It bisects, to compare in C."""
    most = min(len(one), len(other))
    while known < most:
        middle = (known + most + 1) // 2
        if one.startswith(other[known:middle], known):
            known = middle
        else:
            most = middle - 1
    return known
