"""The real lm-evaluation-harness, on a small multiple-choice task."""

import asyncio
import json
import os

import pytest

from tests.clients.installation import LM_EVAL, python
from tests.servers.model import MODEL, tokenizer_folder

pytestmark = pytest.mark.clients


async def evaluate(url, folder):
    """Returns the accuracy, and the loglikelihood of each choice of each question."""
    model = f"model={MODEL},base_url={url}/v1/completions,tokenizer={tokenizer_folder()},max_retries=1"
    command = ["-m", "lm_eval", "--model", "local-completions", "--tasks", "facts.yaml", "--log_samples"]
    command += ["--model_args", f"{model},tokenizer_backend=huggingface", "--output_path", folder]
    env = os.environ | {"HF_HOME": str(folder / "home"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    process = await asyncio.create_subprocess_exec(python(LM_EVAL), *command, cwd=LM_EVAL.parent, env=env)
    assert await process.wait() == 0
    results = json.loads(next(folder.glob("*/results_*.json")).read_bytes())["results"]
    samples = map(json.loads, next(folder.glob("*/samples_*.jsonl")).read_bytes().splitlines())
    scores = [float(score) for sample in samples for score, _ in sample["filtered_resps"]]
    return results["facts"]["acc,none"], scores


async def test_a_multiple_choice_task_scores_on_llama_cpp_as_on_vllm(llama, vllm, proxy, tmp_path):
    client = await proxy(config={"models": {MODEL: {"upstream": llama.url}}})
    accuracy, scores = await evaluate(client.url, tmp_path / "llama")
    expected_accuracy, expected = await evaluate(vllm.url, tmp_path / "vllm")
    assert accuracy == expected_accuracy > 1 / 3
    assert len(scores) == 15
    # The weights are q8_0 on one and bfloat16 on the other. The scores run from -1 to -25.
    assert scores == pytest.approx(expected, abs=1)
