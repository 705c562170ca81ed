"""Records or refuses the fields that a server would ignore in silence.

chatshim emulates `n`, `stop`, `echo`, `suffix`, `functions` and the like. The rest fall in two classes here.
"""

from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.profile import Profile
from chatshim.request import Change, Request

HINTS = frozenset(
    {"user", "metadata", "store", "service_tier", "verbosity", "include", "prediction", "web_search_options"}
    | {"prompt_cache_key", "prompt_cache_retention", "safety_identifier"}
)
"""These are recorded where they have no effect. So are the fields that only another server reads."""

REQUIREMENTS = frozenset(
    {"logit_bias", "best_of", "audio", "modalities", "chat_template", "prompt_embeds", "prompt_logprobs"}
    | {"ignore_eos", "min_tokens", "stop_token_ids", "allowed_token_ids", "bad_words"}
    | {"truncate_prompt_tokens", "use_beam_search", "n_cmpl", "echo", "suffix", "prompt"}
)
"""These change what the answer means, so they are refused where they have no effect."""

_LISTED = HINTS | REQUIREMENTS


def filter_unsupported(
    request: Request, honoured: frozenset[str], profile: Profile, changes: list[Change]
) -> Request:
    """Returns the request without the sampling fields that the server lacks. Other hints are forwarded."""
    given = request.sampling | request.extra
    known, server = profile.known_fields, profile.server.name
    unsupported = [name for name in given if (name in _LISTED or name in known) and name not in honoured]
    if not unsupported:
        return request
    for name in unsupported:
        if name not in REQUIREMENTS:
            changes.append(Change.no_effect(name, f"{server} does not read it on this route"))
        elif given[name] or name == "prompt_logprobs":
            message = f"'{name}' is not supported on this route to {server}."
            raise BadRequest(message, name, "unsupported_parameter")
    sampling = {name: value for name, value in request.sampling.items() if name not in unsupported}
    dropped = REQUIREMENTS.intersection(unsupported)
    extra = {name: value for name, value in request.extra.items() if name not in dropped}
    return replace(request, sampling=sampling, extra=extra)
