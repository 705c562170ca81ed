import pytest

from tests.conformance.sdk import client_for
from tests.servers.proxy import chatshim_process


@pytest.fixture(scope="session")
def served(any_server):
    """`chatshim serve URL`, in front of each server."""
    with chatshim_process(any_server.url) as chatshim:
        yield chatshim


@pytest.fixture
def sdk(served):
    with client_for(served) as client:
        yield client


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
