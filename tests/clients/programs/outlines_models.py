import re
from typing import Literal

import outlines
import task
from openai import OpenAI
from outlines.types import CFG, Regex

hosted, vllm = outlines.from_openai(OpenAI(), "real"), outlines.from_vllm(OpenAI(), "real")
for model in (hosted, vllm):
    assert "".join(model.stream(task.GREET, max_tokens=3))
    task.City.model_validate_json(model(task.DESCRIBE, task.City))

assert re.fullmatch(r"\d{4}", vllm("Name a year.", Regex(r"\d{4}")))
assert vllm("Is Oslo a city?", Literal["yes", "no"]) in ("yes", "no")
assert vllm("Is Oslo a city?", CFG('start: "It is" (" not")?')) in ("It is", "It is not")
