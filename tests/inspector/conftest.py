"""One Chromium for all of the page's tests: the one on PATH, or the one that CHATSHIM_CHROMIUM names."""

import contextlib
import os
import re
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.inspector.actions import PLAIN_HOST
from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import chatshim_in_process, config_for

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--disable-sync", "--disable-component-update"),
    *("--no-proxy-server", f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"),
]
OWN_ADDRESSES = ("http://127.0.0.1:", f"http://{PLAIN_HOST}:")

expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    program = os.environ.get("CHATSHIM_CHROMIUM") or shutil.which("chromium")
    assert program, "Install Chromium, or set CHATSHIM_CHROMIUM."
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="session")
async def stack():
    """Closes whatever a test entered on it. This one is on the browser's loop, and so then is `proxy`."""
    async with contextlib.AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def visit(browser, stack):
    """`await visit(url, **context)`: a page. A script error, a dialog or a broken policy fails the test."""
    troubles = []

    def logged(message):
        if message.type == "error" and not re.search(r"status of [45]\d\d", message.text):
            troubles.append(message.text)

    async def open_page(url, **context):
        page = await stack.enter_async_context(await browser.new_page(**context))
        page.on("console", logged)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog))
        page.on("request", lambda sent: sent.url.startswith(OWN_ADDRESSES) or troubles.append(sent))
        await page.goto(url)
        return page

    yield open_page
    assert not troubles


@pytest.fixture
def inspect(proxy, visit):
    """`await inspect(upstream, **keys)`: the page of a new chatshim, for a test that needs its own."""

    async def open_inspector(upstream, **keys):
        return await visit(f"{(await proxy(upstream, **keys)).url}/chatshim/")

    return open_inspector


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def shared():
    """A scripted reasoning model, served under two names that differ in the field for its reasoning."""
    with FakeLlama(context=32768) as server:
        model = {"upstream": server.url, "reasoning_format": "think"}
        models = {"first": model, "second": model | {"reasoning_field": "reasoning"}}
        async with chatshim_in_process(config_for(config={"models": models})) as client:
            yield server, f"{client.url}/chatshim/"


@pytest.fixture
def server(shared):
    upstream, _ = shared
    upstream.scripts.clear()
    upstream.generations.clear()
    return upstream


@pytest.fixture
def url(shared):
    return shared[1]


@pytest_asyncio.fixture(loop_scope="session")
async def page(visit, url):
    """The shared chatshim's page, once it has explained its first example."""
    opened = await visit(url)
    await expect(opened.locator("#health")).to_have_text("llama.cpp ready")
    await expect(opened.locator("#tokens")).to_contain_text("sky")
    return opened
