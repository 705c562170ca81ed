"""Real Ollama, from conda-forge."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.servers.conda import conda_program
from tests.servers.gguf_file import gguf_file
from tests.servers.process import free_port, running

VERSION = "0.24.0"


@contextlib.contextmanager
def ollama_server(models=None, context=1024):
    """Runs Ollama on one thread. `models` has the Modelfile of each name, by default the test model's."""
    program, port = conda_program("ollama", f"ollama =={VERSION} cpu*", f"ollama-{VERSION}"), free_port()
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_MODELS": f"{home}/models", "OLLAMA_HOST": f"127.0.0.1:{port}"}
        env |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(context), "OLLAMA_KEEP_ALIVE": "1h"}
        with running("ollama", [program, "serve"], port, ready="/api/version", env=env) as server:
            for name, text in (models or {"smol": f"FROM {gguf_file()}"}).items():
                modelfile = Path(home, "Modelfile")
                modelfile.write_text(f"{text}\nPARAMETER num_thread 1\n", encoding="utf-8")
                command = [program, "create", name, "--file", modelfile]
                subprocess.run(command, env=os.environ | env, check=True, capture_output=True)
            yield server
