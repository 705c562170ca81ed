"""A store in SQLite: a file that all the processes of one machine can share, or one process's memory."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chatshim.store.database import FORMAT_VERSION, Address, StoreError

APPLICATION_ID = int.from_bytes(b"shim")
LOCK_SECONDS = 2
"""How long to wait for another process's write."""

_SCHEMA = (
    """CREATE TABLE entries (
        owner TEXT NOT NULL, name TEXT NOT NULL, expires REAL NOT NULL, size INTEGER NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (owner, name))""",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    "CREATE INDEX entries_by_owner ON entries (owner, expires)",
    "CREATE TABLE owners (owner TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE INDEX owners_by_size ON owners (size)",
    "CREATE TABLE total AS SELECT 0 AS size",
    """CREATE TRIGGER count_added AFTER INSERT ON entries BEGIN
        INSERT INTO owners VALUES (new.owner, new.size)
            ON CONFLICT (owner) DO UPDATE SET size = size + new.size;
        UPDATE total SET size = size + new.size;
    END""",
    """CREATE TRIGGER count_removed AFTER DELETE ON entries BEGIN
        UPDATE owners SET size = size - old.size WHERE owner = old.owner;
        DELETE FROM owners WHERE owner = old.owner AND size = 0;
        UPDATE total SET size = size - old.size;
    END""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_AT = "owner = ? AND name = ?"
_EXPIRE = "DELETE FROM entries WHERE expires <= ?"
_EVICT = """DELETE FROM entries WHERE rowid = (
    SELECT rowid FROM entries WHERE owner = (SELECT owner FROM owners ORDER BY size DESC LIMIT 1)
    ORDER BY expires LIMIT 1) AND (SELECT size FROM total) > ?"""


class SqliteDatabase:
    """A `Database` in the file at `path`, or in memory if that is None."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def put(self, address: Address, data: bytes, *, size: int, capacity: int, seconds: float) -> bool:
        now = time.time()
        with self._connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            db.execute(_EXPIRE, (now,))
            db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", (*address, now + seconds, size, data))
            while db.execute(_EVICT, (capacity,)).rowcount:
                pass
            return bool(db.execute(f"SELECT 1 FROM entries WHERE {_AT}", address).fetchall())

    def get(self, address: Address, seconds: float) -> bytes | None:
        now = time.time()
        with self._connected() as db:
            rows = db.execute(f"SELECT data FROM entries WHERE {_AT} AND expires > ?", (*address, now))
            for (data,) in rows.fetchall():
                with suppress(sqlite3.OperationalError):  # A full disk can still be read.
                    db.execute(f"UPDATE entries SET expires = ? WHERE {_AT}", (now + seconds, *address))
                return bytes(data)
        return None

    def delete(self, address: Address) -> None:
        self._erase(f"DELETE FROM entries WHERE {_AT}", *address)

    def sweep(self) -> None:
        self._erase(_EXPIRE, time.time())

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _erase(self, statement: str, *values: object) -> None:
        with self._connected() as db:
            db.execute(statement, values)
            # The write-ahead log holds old copies of the pages until it is emptied.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Lends the connection to one thread. It is opened anew if the file was removed or replaced."""
        with self._lock:
            try:
                if self._connection is None or self._inode != self._current_inode():
                    self._disconnect()
                    self._connection = _connect(self._path)
                    self._inode = self._current_inode()
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise StoreError(f"{self._path or 'memory'}: {error}") from None

    def _current_inode(self) -> int | None:
        return self._path.stat().st_ino if self._path and self._path.exists() else None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _connect(path: Path | None) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite would make it readable to all. Its other files take this one's mode.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    db = sqlite3.connect(path or ":memory:", LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _prepare(db)
    except sqlite3.Error:
        db.close()
        raise
    return db


def _prepare(db: sqlite3.Connection) -> None:
    """Creates the tables in an empty database, and refuses one that is not in this format."""
    db.execute("PRAGMA secure_delete = ON")
    db.execute("PRAGMA temp_store = MEMORY")
    with db:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            for statement in _SCHEMA:
                db.execute(statement)
    [(application, version)] = db.execute("SELECT * FROM pragma_application_id, pragma_user_version")
    if application != APPLICATION_ID:
        raise sqlite3.DatabaseError("it is another program's database. Set store to another path")
    if version != FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"a later chatshim wrote it, in format {version}. Upgrade chatshim")
    # A commit then survives the end of the process without waiting for the disk.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
