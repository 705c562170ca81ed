"""Where stored responses are kept: SQLite on disk or in memory, or Redis, behind one small interface.

`reasoning` keeps the entries of `remember_reasoning` apart from them.
"""

from chatshim.store.database import StoreError
from chatshim.store.location import is_redis
from chatshim.store.reasoning import ReasoningStore
from chatshim.store.store import Store

__all__ = ["ReasoningStore", "Store", "StoreError", "is_redis"]
