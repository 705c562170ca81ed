"""Explains a request from a template alone, with the planner that serves requests but with no server."""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import asdict

from chatshim import policy
from chatshim.api.body import Json, read_json
from chatshim.api.chat import ChatCodec
from chatshim.api.codec import Codec
from chatshim.api.completions import CompletionsCodec
from chatshim.api.messages import MessagesCodec, is_messages_body
from chatshim.api.overrides import decode_for
from chatshim.api.responses import ResponsesCodec, StoredHistory, refers_back
from chatshim.config import ANY_MODEL, config_without_server
from chatshim.discovery.offline import offline_profile
from chatshim.errors import BadRequest
from chatshim.policy.explanation import Explanation, explain_plan
from chatshim.runtime.validate_config import validate_config


class OfflineExplanation(Explanation):
    warnings: list[str]
    """What had to be guessed for lack of a server."""


def explain_offline(
    body: dict[str, Any], template: str | os.PathLike[str], settings: Mapping[str, Any]
) -> OfflineExplanation:
    keys = {**settings, "template": os.fspath(template)}
    config = config_without_server(keys, lambda config: validate_config(config, lambda path: None))
    model = config.models[ANY_MODEL]
    # This checks the body as the proxy would, and leaves the caller's as it was.
    body = read_json(json.dumps(body).encode(), config.limits.nesting)
    request = decode_for(model, _decoder(body), body | {"model": body.get("model") or "model"}).request
    if len(request.prompts) > 1:
        raise BadRequest("Without a server, one prompt is explained at a time.", "prompt")
    profile = offline_profile(model)
    explanation = explain_plan(policy.plan(request, profile)[0], profile)
    return OfflineExplanation(**asdict(explanation), warnings=[each.message for each in profile.warnings])


def _decoder(body: Json) -> Callable[[Json, Json], Codec]:
    if "messages" in body:
        return MessagesCodec if is_messages_body(body) else ChatCodec
    if "input" not in body:
        return CompletionsCodec
    if refers_back(body):
        raise BadRequest("Without a server there are no stored responses. Put the whole chat in 'input'.")
    return partial(ResponsesCodec, StoredHistory())
