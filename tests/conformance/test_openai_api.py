"""The validator tells valid objects from broken ones."""

import pytest

from tests.conformance.openai_api import DESCRIPTION, conforms
from tests.corpus import shared_file

shared_file(DESCRIPTION)

HEAD = {"id": "x", "created": 1, "model": "m"}
CHOICE = {"index": 0, "logprobs": None, "finish_reason": "stop"}
MESSAGE = {"role": "assistant", "content": "Hi", "refusal": None}
UNSET = dict.fromkeys(["error", "incomplete_details", "instructions", "metadata", "temperature", "top_p"])
RESPONSE = UNSET | {
    "id": "x",
    "object": "response",
    "created_at": 1,
    "model": "m",
    "output": [],
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
}
VALID = {
    "choices": HEAD | {"object": "chat.completion", "choices": [CHOICE | {"message": MESSAGE}]},
    "created": HEAD | {"object": "chat.completion.chunk", "choices": [], "usage": None},
    "id": HEAD | {"object": "text_completion", "choices": [CHOICE | {"text": "Hi"}]},
    "output": RESPONSE,
    "response": {"type": "response.created", "sequence_number": 0, "response": RESPONSE},
    "error": {"error": {"message": "No", "type": "invalid_request_error", "param": None, "code": None}},
}
"""Valid objects, each under the name of a field to spoil."""


@pytest.mark.parametrize("name", VALID)
def test_a_wrong_field_is_found(name):
    conforms(VALID[name])
    with pytest.raises(AssertionError, match=f"at /{name}"):
        conforms(VALID[name] | {name: False})


def test_only_a_chunk_may_be_unfinished():
    unfinished = VALID["id"] | {"choices": [CHOICE | {"text": "Hi", "finish_reason": None}]}
    conforms(unfinished, streamed=True)
    with pytest.raises(AssertionError, match="finish_reason"):
        conforms(unfinished)
