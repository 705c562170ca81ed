"""`suffix`: filling in the middle."""

import re
from pathlib import Path

import pytest

from chatshim import policy
from chatshim.markers import marker_like
from chatshim.request import Request
from chatshim.templates import Template
from tests.policy.local_model import LocalModel
from tests.policy.prompting import COMPLETIONS, KINDS, PLAIN, controls, refusal, seen, succeed

pytestmark = pytest.mark.usefixtures("hub")

PAGE = (Path(__file__).parents[2] / "docs/prompts.md").read_text(encoding="utf-8")
DOCUMENTED = re.findall(r"^[<\[].*\{prefix\}.*$", PAGE, re.MULTILINE)
TOKENS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


@pytest.mark.parametrize("form", DOCUMENTED)
def test_a_format_is_found_from_the_models_tokens(form):
    tokens = marker_like(form.format(prefix=" ", suffix=" "))
    profile = LocalModel(Template(PLAIN, name="plain"), tokens).profile()
    (plan,) = policy.plan(Request(prompts=["a{suffix}"], suffix="{prefix}\\1"), profile)
    assert plan.prompt.text == form.format(prefix="a{suffix}", suffix="{prefix}\\1")


@pytest.mark.parametrize("kind", KINDS)
async def test_the_middle_ends_at_a_marker_and_the_code_stays_text(kind, fake, proxy):
    upstream = fake(kind, special_tokens=[*TOKENS, "<|file_sep|>"], add_bos=True)
    client = await proxy(upstream, prompts_as="chat")
    upstream.script("r * r<|file_sep|>more")
    reply = await succeed(client, COMPLETIONS, {"prompt": "# <|fim_middle|>\n", "suffix": "<|fim_prefix|>"})
    assert [(one["text"], one["finish_reason"]) for one in reply.json["choices"]] == [("r * r", "stop")]
    assert controls(upstream, upstream.prompt_ids()) == ["<|im_start|>", *TOKENS]

    await succeed(client, COMPLETIONS, {"prompt": "", "suffix": "b"})
    assert seen(upstream) == "<|im_start|><|fim_prefix|><|fim_suffix|>b<|fim_middle|>"
    assert (await refusal(client, COMPLETIONS, {"prompt": [5], "suffix": "b"}))["param"] == "suffix"


async def test_part_of_a_format_is_no_format_and_an_empty_suffix_needs_none(fake, proxy):
    upstream = fake("vllm", special_tokens=TOKENS[:2])
    client = await proxy(upstream)
    assert "fim_format" in (await refusal(client, COMPLETIONS, {"prompt": "a", "suffix": "b"}))["message"]
    await succeed(client, COMPLETIONS, {"prompt": "a", "suffix": ""})
    assert seen(upstream) == "a"
