import contextlib
from functools import partial

import pytest

from tests.servers.instance import serving


@pytest.fixture
def upstream(fake):
    return fake("llama")


@pytest.fixture
def configure(tmp_path, upstream):
    """Writes c.yaml and its template, under which every prompt starts with `word`."""
    (tmp_path / "t.jinja").write_text("{{ word }}{% for m in messages %} {{ m.content }}{% endfor %}")

    def write(word, top="listen: 0"):
        model = f"{{upstream: '{upstream.url}', template: t.jinja, template_vars: {{word: {word}}}}}"
        (tmp_path / "c.yaml").write_text(f"{top}\nmodels:\n  m: {model}\n")

    return write


@pytest.fixture
def serve(tmp_path):
    with contextlib.ExitStack() as opened:
        start = partial(serving, tmp_path)
        yield lambda *arguments, **options: opened.enter_context(start(*arguments, **options))


@pytest.fixture
def started(serve, configure):
    """`started(workers)`: an instance that is ready, on the config of the word "old"."""

    def start(workers, top="listen: 0"):
        configure("old", top)
        instance = serve("--config", "c.yaml", "--workers", workers)
        instance.logged("Model m is ready")
        return instance

    return start
