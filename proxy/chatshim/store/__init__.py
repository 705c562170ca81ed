"""Where stored responses are kept: SQLite on disk or in memory, or Redis, behind one small interface."""

from chatshim.store.database import StoreError
from chatshim.store.store import Store

__all__ = ["Store", "StoreError"]
