"""Every kind of store is private to each key, bounded, fair, and forgets on time."""

import asyncio
import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing

import pytest

from chatshim.config import Limits
from chatshim.store import Store, StoreError
from chatshim.store.sqlite import APPLICATION_ID
from chatshim.store.store import BLOCK
from tests.servers.valkey import connect

SMALL = Limits(store_bytes=40 * BLOCK)
BRIEF = Limits(store_seconds=0.2)
SECRET = b"the combination is 4711"


@pytest.fixture(params=["sqlite", "memory", "valkey"])
def setting(request, tmp_path):
    if request.param == "valkey":
        return request.getfixturevalue("valkey").url
    return "memory" if request.param == "memory" else str(tmp_path / "store.sqlite3")


@pytest.fixture
def open_store(stack):
    def open_one(setting, limits=SMALL):
        store = Store(setting and str(setting), limits)
        stack.push_async_callback(store.close)
        return store

    return open_one


def get(store, key, name):
    return store.read(key, lambda load: load(name))


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def is_on_disk(folder):
    return any(SECRET in file.read_bytes() for file in folder.iterdir())


async def test_an_entry_is_only_for_its_key(open_store, setting):
    store = open_store(setting)
    await store.put("a", "b c", b"text")
    for key, name in [("", "b c"), ("a b", "c"), ("\udcff", "b c")]:
        assert await get(store, key, name) is None
        await store.delete(key, name)
    assert await get(store, "a", "b c") == b"text"
    await store.delete("a", "b c")
    assert await get(store, "a", "b c") is None


async def test_a_full_store_keeps_what_was_used_last(open_store, setting):
    store = open_store(setting)
    for number in range(100):
        await store.put("", str(number), b"text")
        assert await get(store, "", "0")
    assert [number for number in range(100) if await get(store, "", str(number))] == [0, *range(61, 100)]


async def test_one_keys_large_entries_evict_only_its_own(open_store, setting):
    store = open_store(setting)
    for key in "abcde":
        await store.put(key, "small", b"text")
    for number in range(20):
        await store.put("greedy", str(number), bytes(10 * BLOCK))
    assert [await get(store, key, "small") for key in "abcde"] == [b"text"] * 5
    assert [number for number in range(20) if await get(store, "greedy", str(number))] == [17, 18, 19]


async def test_an_entry_that_would_evict_smaller_owners_is_refused(open_store, setting):
    store = open_store(setting)
    for number in range(40):
        await store.put(str(number), "small", b"text")
    with pytest.raises(StoreError, match="store_bytes"):
        await store.put("greedy", "large", bytes(2 * BLOCK))
    assert all([await get(store, str(number), "small") for number in range(40)])


async def test_an_entry_expires_by_its_last_use(open_store, setting):
    store = open_store(setting, Limits())
    await store.put("", "a", b"text")
    store.limits = BRIEF
    assert await get(store, "", "a")
    await asyncio.sleep(2 * BRIEF.store_seconds)
    assert await get(store, "", "a") is None


async def test_what_expires_leaves_the_disk_with_no_further_request(open_store, tmp_path):
    store = open_store(tmp_path / "store.db", BRIEF)
    await store.put("", "a", SECRET * 1000)
    await eventually(lambda: not is_on_disk(tmp_path))


async def test_what_is_deleted_leaves_the_disk_at_once(open_store, tmp_path):
    store = open_store(tmp_path / "store.db")
    await store.put("", "a", SECRET * 1000)
    assert is_on_disk(tmp_path)
    await store.delete("", "a")
    assert not is_on_disk(tmp_path)


async def test_what_expires_leaves_valkey(open_store, valkey):
    await open_store(valkey.url, BRIEF).put("", "a", SECRET)
    with connect(valkey) as client:
        await eventually(lambda: client.keys() == ["chatshim:1:total"])
        assert client.get("chatshim:1:total") == "0"


async def test_the_default_files_are_private_and_in_the_state_folder(open_store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    await open_store(None).put("", "a", SECRET)
    assert is_on_disk(tmp_path / "chatshim")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}


@pytest.fixture
def no_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null/state")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


async def test_with_no_state_folder_workers_share_a_temporary_one(open_store, no_state_folder, caplog):
    await open_store(None).put("", "a", b"text")
    assert await get(open_store(None), "", "a") == b"text"
    assert "Set XDG_STATE_HOME or store" in caplog.text


async def test_a_temporary_folder_that_others_can_read_is_not_used(open_store, no_state_folder, tmp_path):
    open_store(None)
    [folder] = tmp_path.iterdir()
    folder.chmod(0o755)
    store = open_store(None)
    await store.put("", "a", SECRET)
    assert await get(store, "", "a") == SECRET
    assert not is_on_disk(folder)


async def test_the_store_goes_on_after_its_folder_is_removed(open_store, tmp_path):
    one, other = (open_store(tmp_path / "state/store.db") for _ in range(2))
    for store in (one, other):
        assert await get(store, "", "a") is None
    shutil.rmtree(tmp_path / "state")
    await one.put("", "a", b"text")
    assert await get(other, "", "a") == b"text"


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("CREATE TABLE mine (a)", "another program's"),
        (
            f"CREATE TABLE later (a); PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 2",
            "Upgrade chatshim",
        ),
    ],
)
async def test_a_database_in_another_format_is_left_alone(open_store, tmp_path, caplog, script, complaint):
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    before = path.read_bytes()
    with pytest.raises(StoreError):
        await open_store(path).put("", "a", b"text")
    assert caplog.text.count(complaint) == 1
    assert path.read_bytes() == before
