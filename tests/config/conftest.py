import pytest

from chatshim.config import load_config


@pytest.fixture
def load(tmp_path):
    """Loads text, or bytes as they stand, from a file named c.yaml."""

    def write_and_load(content):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return write_and_load
