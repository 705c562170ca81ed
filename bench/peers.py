"""The proxies that are measured, each with its default logging and with its telemetry off."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from bench.upstream import MODEL
from tests.servers.cache import cached
from tests.servers.process import free_port, running
from tests.servers.proxy import CHATSHIM, chatshim_process


def installed(requirement, program):
    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder / "env"], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder / "env", requirement], check=True)

    return cached(f"{program}-{requirement.rpartition('=')[2]}", install) / "env/bin" / program


def chatshim(upstream, *flags, program=CHATSHIM, **policies):
    """Its model has the default settings. Each other keyword adds a model with that name and those keys."""
    shared = {"upstream": upstream.url} | ({"template": "chatml"} if upstream.kind == "tgi" else {})
    return chatshim_process(
        *flags,
        program=program,
        config={"models": {name: shared | keys for name, keys in {MODEL: {}, **policies}.items()}},
    )


def bare(upstream):
    port = free_port()
    return running("bare", [sys.executable, "-m", "bench.bare", upstream.url, port], port)


def rust_router(name, command, upstream):
    port = free_port()
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--worker-urls",
        upstream.url,
        "--policy",
        "round_robin",
    ]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    return running(name, command, port, ready="/readiness", env={"HF_HUB_OFFLINE": "1"}, seconds=120)


def smg(upstream):
    return rust_router("smg", [installed("smg==1.13.0", "smg"), "launch"], upstream)


def vllm_router(upstream):
    return rust_router("vllm-router", [installed("vllm-router==0.1.17", "vllm-router")], upstream)


@contextlib.contextmanager
def litellm(upstream):
    route = {"model": f"hosted_vllm/{MODEL}", "api_base": f"{upstream.url}/v1", "api_key": "unused"}
    config = {"model_list": [{"model_name": MODEL, "litellm_params": route}]}
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(yaml.safe_dump(config), encoding="utf-8")
        command = [installed("litellm[proxy]==1.108.22", "litellm"), "--config", path, "--telemetry", "False"]
        command += ["--host", "127.0.0.1", "--port", port]
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY, "DO_NOT_TRACK": "1"}
        with running("litellm", command, port, ready="/health/liveliness", env=env, cwd=folder) as server:
            yield server


KEY = "sk-bench-3f9a7c1e5b2d48d6a0c4"
PEERS = {"SMG": smg, "bare aiohttp": bare, "vllm-router": vllm_router, "LiteLLM": litellm}
