from dataclasses import replace

import pytest

from tests.conformance.sdk import client_for
from tests.conftest import REAL_SERVERS
from tests.servers.proxy import chatshim_process, config_for


@pytest.fixture(scope="session")
def unknown_server(llama):
    """Real llama.cpp, which chatshim is told is only OpenAI-compatible."""
    return replace(llama, kind="openai")


@pytest.fixture(
    scope="session", params=[*REAL_SERVERS, "tgi", "ollama", "llama_cpp_python", "unknown_server"]
)
def table_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def served(table_server):
    """`chatshim serve URL`, in front of each server."""
    if table_server.kind == "openai":
        process = chatshim_process(config=config_for(table_server, backend="openai"))
    else:
        process = chatshim_process(table_server.url)
    with process as chatshim:
        yield chatshim


@pytest.fixture
def sdk(served):
    with client_for(served) as client:
        yield client


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
