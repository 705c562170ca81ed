"""Opens the database that the `store` setting names."""

import logging
import os
import tempfile
from pathlib import Path

from chatshim.config import MEMORY
from chatshim.store.database import Database
from chatshim.store.sqlite import SqliteDatabase

FILE_NAME = "store.sqlite3"

log = logging.getLogger("chatshim")


def is_redis(setting: str | None) -> bool:
    return "://" in (setting or "")


def open_database(setting: str | None, namespace: str = "") -> Database:
    """Nothing is connected to until the database is first used. In Redis, each namespace is a database."""
    if setting is None:
        return SqliteDatabase(_default_path())
    if setting == MEMORY:
        return SqliteDatabase(None)
    if is_redis(setting):
        from chatshim.store.redis import RedisDatabase  # Its client is an optional extra.

        return RedisDatabase(setting, namespace)
    return SqliteDatabase(Path(setting, FILE_NAME) if os.path.isdir(setting) else Path(setting))  # noqa: PTH112


def _default_path() -> Path | None:
    """A file in the user's state folder. A service or container that has none gets a temporary folder."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path(os.path.expanduser("~/.local/state"))  # noqa: PTH111 - Path's own raises with no home
    try:
        return _own_folder(state / "chatshim") / FILE_NAME
    except OSError as error:
        problem = f"The state folder cannot be used ({error}). Set XDG_STATE_HOME or store."
    try:
        # Every worker must arrive at the same name, so another user could have taken it first.
        folder = _own_folder(Path(tempfile.gettempdir(), f"chatshim-{os.getuid()}"))
        if folder.lstat().st_uid != os.getuid() or folder.lstat().st_mode & 0o077:
            raise PermissionError(f"{folder} is not private")
    except OSError as error:
        log.warning("%s Nor can the temporary one (%s), so responses are kept in memory.", problem, error)
        return None
    log.warning("%s Until then, responses are kept in %s.", problem, folder)
    return folder / FILE_NAME


def _own_folder(folder: Path) -> Path:
    """Creates the folder if need be, and raises `OSError` unless it can be written to."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} is read-only")
    return folder
