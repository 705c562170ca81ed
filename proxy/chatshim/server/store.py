"""Recent replies of the Responses API."""

from pathlib import Path


class Store:
    def __init__(self, shared: Path | None) -> None:
        self._shared = shared

    def close(self) -> None:
        pass
