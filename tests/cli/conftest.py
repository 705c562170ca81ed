import pytest


@pytest.fixture
def upstream(fake):
    return fake("llama")
