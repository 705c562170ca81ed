import instructor
import task
from instructor import Mode
from openai import OpenAI

asking = {
    "model": "real",
    "response_model": task.City,
    "messages": [{"role": "user", "content": task.DESCRIBE}],
    "max_retries": 1,
}
for mode in (Mode.TOOLS, Mode.JSON_SCHEMA, Mode.RESPONSES_TOOLS):
    assert isinstance(instructor.from_openai(OpenAI(), mode=mode).create(**asking), task.City), mode

*_, last = instructor.from_openai(OpenAI()).create_partial(**asking)
task.City.model_validate(last.model_dump())
