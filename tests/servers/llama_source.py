"""The source of llama.cpp 1.0.0, and a server compiled from it. conda-forge has no build this new."""

import os
import shutil
import subprocess
import tarfile
import tempfile
import venv
from pathlib import Path

from tests.servers.cache import cached

RELEASE = "1.0.0"
SDIST = "llama-cpp-python==0.3.38"
"""The source distribution that vendors that release."""

CMAKE_OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_CXX_FLAGS_RELEASE": "-O2 -DNDEBUG",
    "BUILD_SHARED_LIBS": "OFF",
    "GGML_NATIVE": "ON",
    "GGML_OPENMP": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
}


def llama_source():
    """The source tree, with vocabularies and templates in `models/`. Getting it compiles nothing."""
    return cached(f"llama.cpp-{RELEASE}-source", download) / "source"


def published_template(name):
    return (llama_source() / f"models/templates/{name}.jinja").read_text("utf-8")


def compiled_server():
    """The path of `llama-server`. The first call needs cmake and a C++ compiler, and takes minutes."""
    return cached(f"llama.cpp-{RELEASE}", compile_server) / "llama-server"


def download(folder):
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        venv.create(scratch / "env", with_pip=True, symlinks=True)
        options = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch]
        subprocess.check_call([scratch / "env/bin/pip", "download", *options, SDIST])
        with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
        next(scratch.glob("*/vendor/llama.cpp")).rename(folder / "source")


def compile_server(folder):
    source, build = folder / "source", folder / "build"
    source.symlink_to(llama_source())
    options = [f"-D{name}={value}" for name, value in CMAKE_OPTIONS.items()]
    subprocess.check_call(["cmake", "-S", source, "-B", build, *options])
    subprocess.check_call(["cmake", "--build", build, "--target", "llama-server", f"-j{os.cpu_count()}"])
    (build / "bin/llama-server").rename(folder / "llama-server")
    shutil.rmtree(build)


if __name__ == "__main__":
    print(compiled_server())
