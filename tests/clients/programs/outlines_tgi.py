import os
import re

import outlines
import task
from huggingface_hub import InferenceClient
from outlines.types import Regex

model = outlines.from_tgi(InferenceClient(os.environ["OPENAI_BASE_URL"].removesuffix("/v1")))
assert "".join(model.stream("Once upon a", max_new_tokens=3))
assert re.fullmatch(r"\d{4}", model("The year was ", Regex(r"\d{4}"), max_new_tokens=8))
task.City.model_validate_json(model(task.DESCRIBE, task.City, max_new_tokens=60))
