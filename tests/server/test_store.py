"""The store is private, shared, bounded and temporary."""

import asyncio
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, closing

import pytest

from chatshim.config import Limits
from chatshim.server import store as module
from chatshim.server.store import BLOCK, LARGE_ENTRY, Store

ROOMY, SMALL = Limits(), Limits(store_bytes=40 * BLOCK)


@pytest.fixture
async def worker(tmp_path):
    """Each call opens the same store, as another worker does."""
    with ExitStack() as opened:
        yield lambda: opened.enter_context(closing(Store(tmp_path)))


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def entries(folder):
    return list(folder.glob("responses/*"))


async def test_any_worker_serves_an_entry_but_only_to_its_key(worker):
    writer, reader = worker(), worker()
    assert await writer.put("a", "b c", b"text", ROOMY)
    for key, name in [("", "b c"), ("a b", "c"), ("\udcff", "b c")]:
        assert reader.get(key, name, ROOMY) is None
        reader.delete(key, name)
    assert reader.get("a", "b c", ROOMY) == b"text"
    reader.delete("a", "b c")
    assert writer.get("a", "b c", ROOMY) is None


@pytest.mark.parametrize("count", [1, 8])
async def test_the_workers_together_keep_to_the_size_and_to_what_is_used(worker, tmp_path, count):
    workers = [worker() for _ in range(count)]
    for number in range(200):
        await workers[number % count].put("", str(number), b"text", SMALL)
        assert workers[0].get("", "0", SMALL)
        await until(lambda: len(entries(tmp_path)) <= 30)
    kept = {number for number in range(200) if workers[0].get("", str(number), SMALL)}
    assert kept >= {0, *range(185, 200)}


async def test_an_entry_expires_by_its_last_use(worker, monkeypatch):
    store, start = worker(), time.time()
    await store.put("", "a", b"text", ROOMY)
    for lives, found in [(0.9, b"text"), (1.8, b"text"), (2.9, None)]:
        monkeypatch.setattr(time, "time", lambda lives=lives: start + lives * ROOMY.store_seconds)
        assert store.get("", "a", ROOMY) == found


async def test_an_idle_store_empties(worker, tmp_path):
    await worker().put("", "a", b"text", Limits(store_seconds=0.05))
    assert entries(tmp_path)
    await until(lambda: not entries(tmp_path))


async def test_only_a_large_entry_is_written_off_the_loop(worker, monkeypatch):
    on_loop = []
    monkeypatch.setattr(module, "_write", lambda *_: on_loop.append(threading.current_thread().name))
    for size in (1, LARGE_ENTRY + 1):
        await worker().put("", "a", bytes(size), ROOMY)
    assert [name == threading.current_thread().name for name in on_loop] == [True, False]


async def test_a_failed_write_is_logged_and_not_raised(worker, tmp_path, caplog):
    store = worker()
    await store.put("", "a", b"text", ROOMY)
    shutil.rmtree(tmp_path / "responses")
    assert not await store.put("", "b", b"text", ROOMY)
    assert "could not be stored" in caplog.text


async def test_a_store_with_no_shared_folder_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with closing(Store(None)) as store:
        await store.put("", "a", b"text", ROOMY)
        assert store.get("", "a", ROOMY) == b"text"
    assert not list(tmp_path.iterdir())
