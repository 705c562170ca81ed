"""Unchanged client libraries, each driven by a program in `programs/` that asserts what a user would see.

A program has three models. `real` is on a real server. `scripted` thinks, speaks and calls a tool, which
the small real model cannot be relied on to do, and `unreliable` breaks off in the middle of its reply.
"""

import os
import shutil
import subprocess

import pytest

from tests.clients import installation
from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import chatshim_process
from tests.servers.script import Error

pytestmark = pytest.mark.clients

PROGRAMS = installation.HERE / "programs"
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
TEMPLATE = """
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif -%}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
OPENING = "<think>I need the tool.</think>Let me look."


def forecaster(generation):
    """It answers only if its own turn came back whole, once, and before the tool's result."""
    prompt = generation.prompt
    if "sunny" not in prompt:
        return [OPENING, '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>']
    turns = [turn.partition("<|im_end|>") for turn in prompt.split("<|im_start|>assistant")[1:-1]]
    said, _, after = turns[0]
    is_whole = len(turns) == 1 and "Let me look." in said and '"Oslo"' in said and "sunny" in after
    if not is_whole:
        return [f"My turn came back wrong: {prompt!r}"]
    return ["It is sunny, as I thought." if OPENING in said else "It is sunny."]


@pytest.fixture(scope="module")
def served(any_server):
    with FakeLlama(template=TEMPLATE) as scripted, FakeLlama() as unreliable:
        scripted.default, unreliable.default = forecaster, ["Hello there", Error("out of tea")]
        brief = {"temperature": 0, "max_tokens": 80, "stop": [".", "!"]}
        models = {
            "real": {"upstream": any_server.url, "defaults": brief, "aliases": ["*"]},
            "scripted": {"upstream": scripted.url, "reasoning_format": "think"},
            "unreliable": {"upstream": unreliable.url},
        }
        with chatshim_process(config={"models": models}) as chatshim:
            yield chatshim


def run(command, served, home):
    """In an environment that holds none of the user's keys or settings, and names only chatshim."""
    env = {"OPENAI_BASE_URL": f"{served.url}/v1", "OPENAI_API_KEY": "unused", "HOME": str(home), **QUIET}
    env |= {"ANTHROPIC_BASE_URL": served.url, "ANTHROPIC_API_KEY": "unused"}
    done = subprocess.run(
        command, env=env | {"PATH": os.defpath}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("any_server", "program"),
    [
        ("llama", "openai_sdk"),
        ("llama", "agents_sdk"),
        ("llama", "langchain_chat"),
        ("llama", "pydantic_agent"),
        ("llama", "anthropic_clients"),
        ("llama", "instructor_modes"),
        ("llama", "outlines_models"),
        ("vllm", "outlines_models"),
        ("tgi", "outlines_tgi"),
    ],
    indirect=["any_server"],
    scope="module",
)
def test_a_python_library_works(program, served, tmp_path):
    run([installation.python(), PROGRAMS / f"{program}.py"], served, tmp_path)


@pytest.mark.parametrize("any_server", ["llama"], indirect=True)
def test_the_vercel_ai_sdk_works(served, tmp_path):
    # Node looks for packages beside the program.
    (tmp_path / "node_modules").symlink_to(installation.node_modules())
    run([installation.node(), shutil.copy(PROGRAMS / "vercel.mjs", tmp_path)], served, tmp_path)
