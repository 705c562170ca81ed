import pytest

from tests.servers.valkey import connect, valkey_server


@pytest.fixture(scope="session")
def shared_valkey():
    with valkey_server() as server:
        yield server


@pytest.fixture
def valkey(shared_valkey):
    """An empty Valkey."""
    with connect(shared_valkey) as client:
        client.flushall()
    return shared_valkey


@pytest.fixture
def server(fake):
    return fake("llama", context=10**6)
