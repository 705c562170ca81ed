"""Records or refuses the fields that a server would ignore in silence.

chatshim emulates `n`, `stop`, `echo`, `suffix`, `functions` and the like. The rest fall in two classes here.
"""

from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.profile import LLAMA_CPP_FIELDS, VLLM_FIELDS
from chatshim.request import Change, Request

HINTS = frozenset(
    {"user", "metadata", "store", "service_tier", "verbosity", "include", "prediction", "web_search_options"}
    | {"prompt_cache_key", "prompt_cache_retention", "safety_identifier"}
    | {"top_k", "min_p", "typical_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}
    | LLAMA_CPP_FIELDS
    | VLLM_FIELDS
)
"""These are accepted, and recorded where they have no effect."""

REQUIREMENTS = frozenset(
    {"logit_bias", "best_of", "audio", "modalities", "chat_template", "prompt_embeds", "prompt_logprobs"}
    | {"ignore_eos", "min_tokens", "stop_token_ids", "allowed_token_ids", "bad_words"}
    | {"truncate_prompt_tokens", "use_beam_search", "n_cmpl", "echo", "suffix", "prompt"}
)
"""These change what the answer means, so they are refused where they have no effect."""

_LISTED = HINTS | REQUIREMENTS


def filter_unsupported(
    request: Request, honoured: frozenset[str], server: str, changes: list[Change]
) -> Request:
    """Returns the request without the sampling fields that the server lacks. Other hints are forwarded."""
    given = request.sampling | request.extra
    unsupported = [name for name in given if name in _LISTED and name not in honoured]
    if not unsupported:
        return request
    for name in unsupported:
        if name in HINTS:
            changes.append(Change.no_effect(name, f"{server} does not read it on this route"))
        elif given[name] or name == "prompt_logprobs":
            message = f"'{name}' is not supported on this route to {server}."
            raise BadRequest(message, name, "unsupported_parameter")
    sampling = {name: value for name, value in request.sampling.items() if name not in unsupported}
    extra = {name: value for name, value in request.extra.items() if name not in unsupported or name in HINTS}
    return replace(request, sampling=sampling, extra=extra)
