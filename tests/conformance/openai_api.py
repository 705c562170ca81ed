"""Checks replies against OpenAI's API description."""

import copy
from functools import cache

from tests.corpus import SHARED
from tests.servers.openapi import Description

DESCRIPTION = "data/openai-openapi.json"
OBJECTS = {
    "chat.completion": "CreateChatCompletionResponse",
    "chat.completion.chunk": "CreateChatCompletionStreamResponse",
    "text_completion": "CreateCompletionResponse",
    "response": "Response",
    "list": "ListModelsResponse",
    "model": "Model",
}


def follow_the_service(schemas):
    """Add the nulls that OpenAI sends, in a completion's chunks and for an echoed prompt's first token."""
    whole = schemas["CreateCompletionResponse"]
    scores = whole["properties"]["choices"]["items"]["properties"]["logprobs"]["anyOf"][0]["properties"]
    scores["token_logprobs"]["items"]["nullable"] = scores["top_logprobs"]["items"]["nullable"] = True
    chunk = schemas["CompletionChunk"] = copy.deepcopy(whole)
    chunk["properties"]["choices"]["items"]["properties"]["finish_reason"]["nullable"] = True
    chunk["properties"]["usage"]["nullable"] = True


@cache
def description():
    path = SHARED / DESCRIPTION
    return Description(path, follow_the_service) if path.exists() else None


@cache
def response_events():
    """The schema of each type of event in a Responses stream."""
    schemas = description().schemas
    names = [each["$ref"].rpartition("/")[2] for each in schemas["ResponseStreamEvent"]["anyOf"]]
    return {kind: name for name in names for kind in schemas[name]["properties"]["type"]["enum"]}


def schema_of(value, streamed):
    if "object" not in value:
        return response_events()[value["type"]] if "type" in value else "ErrorResponse"
    return (
        "CompletionChunk" if streamed and value["object"] == "text_completion" else OBJECTS[value["object"]]
    )


def conforms(value, *, streamed=False, schema=None):
    """Return a reply, chunk, Responses object or event, model, model list or error, if it is valid.

    Without the description, which lives beside the checkout, the caller's own assertions still run.
    """
    if description():
        faults = description().faults(schema or schema_of(value, streamed), value)
        assert not faults, f"{faults} in {value}"
    return value
