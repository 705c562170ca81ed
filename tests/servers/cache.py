"""Programs and models that are installed once and kept outside the checkout."""

import fcntl
import os
import shutil
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "chatshim"


def cached(name, build):
    """The folder `name`, filled by `build(folder)` on first use. Other processes wait their turn."""
    folder = CACHE / name
    finished = folder / ".finished"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            # Built in place, not renamed into it: environments record their own path.
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            finished.touch()
    return folder
