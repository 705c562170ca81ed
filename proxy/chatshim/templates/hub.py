"""Fetches a model's small files from the Hugging Face Hub, through its local cache."""

from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from chatshim.concurrency.detached import run_detached
from chatshim.errors import ConfigError

REFRESH_SECONDS = 3
"""How long the Hub gets to bring cached files up to date."""
ANSWER_SECONDS = 7
"""A first download that takes longer goes on only if the Hub answers another call within this time."""


def fetch_files(spec: str, patterns: Sequence[str]) -> Path:
    """Returns the cache folder with those of the files that `hf:ORG/REPO[@REVISION]` has."""
    from huggingface_hub import errors, repo_info, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    repository, _, revision = spec.removeprefix("hf:").partition("@")
    download = partial(snapshot_download, repository, revision=revision or None, allow_patterns=[*patterns])
    cached = None
    with suppress(Exception):  # If this is more than a cache miss, the download fails too.
        folder = Path(download(local_files_only=True))
        cached = folder if any(any(folder.glob(pattern)) for pattern in patterns) else None
    try:
        # The library sets no time limit on its first call to the Hub.
        running = run_detached(download)
        if not cached and not wait([running], ANSWER_SECONDS).done:
            repo_info(repository, timeout=ANSWER_SECONDS)
        return Path(running.result(REFRESH_SECONDS if cached else None))
    except Exception as error:
        if cached:
            return cached
        # The library lets its HTTP client's own exceptions through, and wraps some refusals as cache misses.
        cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
        match cause:
            case errors.HFValidationError():
                advice = "is not of the form hf:ORG/REPO[@REVISION]"
            case errors.GatedRepoError():
                advice = "is gated: accept its licence on the Hub and set HF_TOKEN"
            case errors.RevisionNotFoundError():
                advice = f"has no revision {revision}"
            case errors.RepositoryNotFoundError():
                advice = "was not found on the Hub: check the name, and set HF_TOKEN if it is private"
            case errors.HfHubHTTPError():
                advice = f"was refused by the Hub ({cause.response.status_code}): check the name and HF_TOKEN"
            case _:
                advice = f"is not cached, and the Hub is not reachable ({type(cause).__name__})"
        raise ConfigError(f"{spec} {advice}. A local file or a built-in template also works") from error
