"""Third-party test data, which lives beside the checkout and not in it."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_file(name):
    """The path of a corpus file or folder. Skips the test, or the importing module, without it."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"the third-party corpus ../shared/{name} is absent", allow_module_level=True)
    return path
