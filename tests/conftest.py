"""Servers and proxies for every test. A real server starts when a test first asks for it."""

import contextlib
import os
from functools import partial

import pytest
from huggingface_hub import snapshot_download

from tests.servers.fake_llama import FakeLlama
from tests.servers.fake_vllm import FakeVllm
from tests.servers.llama import OLD, llama_server
from tests.servers.llama_cpp_python import llama_cpp_python_server
from tests.servers.model import MODEL, tokenizer_folder
from tests.servers.ollama import ollama_server
from tests.servers.process import Server
from tests.servers.proxy import Client, chatshim_in_process, chatshim_process, config_for
from tests.servers.tap import Tap
from tests.servers.tgi import Tgi
from tests.servers.vllm import vllm_server

REAL_SERVERS = ["llama", "llama_old", "vllm"]
FAKES = {"llama": FakeLlama, "llama_old": partial(FakeLlama, old=True), "vllm": FakeVllm, "tgi": Tgi}
MARKERS = {
    "llama": "llama",
    "llama_bos": "llama",
    "llama_old": "llama_old",
    "llama_old_bos": "llama_old",
    "vllm": "vllm",
    "vllm_bos": "vllm",
    "tgi": "llama",
    "tgi_bos": "llama",
    "ollama": "ollama",
    "llama_cpp_python": "llama_cpp_python",
    "unknown_server": "llama",
    **dict.fromkeys(("fake", "proxy", "proxy_process"), "integration"),
}
"""The marker that a test gets from a fixture that it uses."""
INTEGRATION_FOLDERS = {"cli", "clients", "conformance", "inspector", "live", "runtime", "server", "store"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not INTEGRATION_FOLDERS.isdisjoint(item.nodeid.split("/")):
            item.add_marker("integration")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        chosen = [parameters.get(name) for name in ("real_server", "any_server", "table_server")]
        for fixture in MARKERS.keys() & {*item.fixturenames, *chosen}:
            item.add_marker(MARKERS[fixture])


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """No test writes to the user's own store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


def session_server(start, *arguments, **options):
    @pytest.fixture(scope="session")
    def fixture():
        with start(*arguments, **options) as server:
            yield server

    return fixture


def default_vllm():
    if url := os.environ.get("CHATSHIM_TEST_VLLM_URL"):
        return contextlib.nullcontext(Server("vllm", url.rstrip("/")))
    return vllm_server()


llama = session_server(llama_server)
llama_bos = session_server(llama_server, add_bos=True)
llama_old = session_server(llama_server, OLD)
llama_old_bos = session_server(llama_server, OLD, add_bos=True)
ollama = session_server(ollama_server)
llama_cpp_python = session_server(llama_cpp_python_server)
vllm = session_server(default_vllm)
vllm_bos = session_server(vllm_server, add_bos=True)


@pytest.fixture(scope="session")
def tgi(llama):
    """The TGI stand-in, with the real model behind it."""
    with Tgi(llama) as server:
        yield server


@pytest.fixture(scope="session")
def tgi_bos(llama):
    with Tgi(llama, add_bos=True) as server:
        yield server


@pytest.fixture(scope="session", params=REAL_SERVERS)
def real_server(request):
    """Each real server. To choose, parametrize it indirectly with fixtures' names, such as "llama_bos"."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=[*REAL_SERVERS, "tgi"])
def any_server(request):
    """Each real server, and the TGI stand-in."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def fake():
    """`fake(kind, **options)`: a running scripted server. The kinds are llama, llama_old, vllm and tgi."""
    with contextlib.ExitStack() as opened:
        yield lambda kind, **options: opened.enter_context(FAKES[kind](**options))


@pytest.fixture(params=FAKES)
def any_fake(request, fake):
    return fake(request.param)


@pytest.fixture
def tap():
    """`tap(server)`: an upstream with `requests` and `prompt_ids()`. A fake has them already."""
    with contextlib.ExitStack() as opened:
        yield lambda server: opened.enter_context(Tap(server)) if isinstance(server, Server) else server


@pytest.fixture
async def stack():
    """Closes, when the test ends, whatever was entered on it."""
    async with contextlib.AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def proxy(stack):
    """`await proxy(upstream, config={top-level keys}, **model_keys)`: a Client of chatshim, in process."""

    async def start(upstream=None, **keys):
        return await stack.enter_async_context(chatshim_in_process(config_for(upstream, **keys)))

    return start


@pytest.fixture
def proxy_process(stack):
    """Like `proxy`, but runs `python -m chatshim serve --config FILE FLAGS` and waits until it is ready."""

    async def start(upstream=None, *, flags=(), ready="/chatshim/ready", env=None, **keys):
        config = config_for(upstream, **keys)
        process = stack.enter_context(chatshim_process(*flags, config=config, ready=ready, env=env))
        return await stack.enter_async_context(Client(process.url, process=process))

    return start


@pytest.fixture(autouse=True)
def model_on_the_hub(monkeypatch):
    """chatshim finds the test model's files in the tests' cache, so a fake server needs no network."""

    def download(repository, **options):
        return tokenizer_folder() if repository == MODEL else snapshot_download(repository, **options)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the Hub: a dict from repository to folder. Any other name is not reachable."""
    folders = {}

    def download(repository, **_):
        if repository not in folders:
            raise ConnectionError(repository)
        return folders[repository]

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return folders
