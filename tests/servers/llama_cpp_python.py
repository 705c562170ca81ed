"""Real llama-cpp-python, from conda-forge."""

from tests.servers.conda import conda_program
from tests.servers.gguf_file import gguf_file
from tests.servers.process import free_port, running

VERSION = "0.3.16"


def llama_cpp_python_server(model=None, *, context=1024, flags=()):
    """Runs llama-cpp-python's server on one thread."""
    specs = [f"llama-cpp-python =={VERSION}", "llama.cpp * cpu*"]
    python, port = conda_program("python", specs, f"llama-cpp-python-{VERSION}"), free_port()
    command = [python, "-m", "llama_cpp.server", "--model", model or gguf_file(), "--n_ctx", context]
    command += ["--host", "127.0.0.1", "--port", port, "--n_threads", 1, "--n_threads_batch", 1, *flags]
    return running("llama-cpp-python", command, port, ready="/openapi.json", env={"OMP_NUM_THREADS": "1"})
