import os
import re

import outlines
import task
from huggingface_hub import InferenceClient
from outlines.types import Regex

# On this route TGI puts the prompt before its reply, unless it is told not to.
ONLY_NEW = {"max_new_tokens": 60, "return_full_text": False}

model = outlines.from_tgi(InferenceClient(os.environ["OPENAI_BASE_URL"].removesuffix("/v1")))
assert "".join(model.stream("Once upon a", max_new_tokens=3))
assert re.fullmatch(r"\d{4}", model("The year was ", Regex(r"\d{4}"), **ONLY_NEW))
task.City.model_validate_json(model(task.DESCRIBE, task.City, **ONLY_NEW))
