"""The interface that each kind of store implements."""

from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
"""Covers the layout of each database and the records in it. A new version needs a migration."""


class StoreError(Exception):
    """The store is down, full or unreadable. The message holds no secret and nothing that was stored."""


class Address(NamedTuple):
    """Identifies one entry."""

    owner: str
    """A digest of the API key that stored it."""
    name: str


class Database(Protocol):
    """Entries that expire, within a bounded size that their owners share fairly.

    Every method blocks, may be called from any thread, and raises `StoreError`.
    """

    def put(self, address: Address, data: bytes, *, size: int, capacity: int, seconds: float) -> bool:
        """Adds an entry that counts as `size` bytes, and returns whether there was room for it.

        While the sizes add up to more than `capacity`, the owner who holds the most loses the entry that
        would expire first. So nobody loses anything to an owner who holds more.
        """

    def get(self, address: Address, seconds: float) -> bytes | None:
        """Returns an entry, which is then kept for another `seconds`."""

    def delete(self, address: Address) -> None: ...

    def sweep(self) -> None:
        """Erases what has expired."""

    def close(self) -> None: ...
