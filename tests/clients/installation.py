"""The client libraries, in environments of their own. `make clients` installs them ahead of the tests."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from tests.servers.cache import cached
from tests.servers.conda import conda_program

HERE = Path(__file__).parent
AGENTS = HERE / "agents/package.json"
LM_EVAL = HERE / "lm_eval/requirements.txt"
OLDEST_NODE = 18


def cached_by(manifest, install):
    """A change to the manifest makes a new environment."""
    return cached(f"clients-{hashlib.sha256(manifest.read_bytes()).hexdigest()[:12]}", install)


def python(requirements=HERE / "requirements.txt"):
    def install(folder):
        venv.create(folder, symlinks=True)
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet"]
        subprocess.run([*uv, "--python", folder / "bin/python", "-r", requirements], check=True)

    return cached_by(requirements, install) / "bin/python"


def node():
    """The machine's own if it will do, or else one from conda-forge."""
    if (own := shutil.which("node")) and shutil.which("npm"):
        version = subprocess.check_output([own, "--version"], text=True)
        if int(version.removeprefix("v").partition(".")[0]) >= OLDEST_NODE:
            return Path(own)
    return conda_program("node", "nodejs >=20")


def node_modules(manifest=HERE / "package.json"):
    def install(folder):
        shutil.copy(manifest, folder)
        env = os.environ | {"PATH": f"{node().parent}{os.pathsep}{os.environ['PATH']}"}
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
        subprocess.run(["npm", "install", *flags], cwd=folder, env=env, check=True)

    return cached_by(manifest, install) / "node_modules"


if __name__ == "__main__":
    python()
    python(LM_EVAL)
    node_modules()
    node_modules(AGENTS)
