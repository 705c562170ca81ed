"""Makes llama.cpp apply its own `--reasoning-budget` on the raw route.

No route shows the flag's value. From 1.0.0 a raw request inherits it, given the markers round the reasoning,
but the count starts only when the opening marker is generated.
"""

import re

from msgspec.structs import replace

from chatshim.backends.http.client import Json
from chatshim.parsers.syntax import ReasoningSyntax
from chatshim.plan import TextPrompt

_SETTING = "generation_settings/backend_sampling"


def budget_tags(syntax: ReasoningSyntax) -> Json:
    """Returns the fields that tell the server where reasoning starts and ends."""
    return {
        "reasoning_budget_start_tag": syntax.opener,
        "reasoning_budget_end_tags": [syntax.closers[-1], *syntax.ended_by],
        "reasoning_budget_message": "",  # Without this field, the server has no end tag to force.
    }


def probe_body(syntax: ReasoningSyntax) -> Json:
    """Returns a one-token request that shows a budget, beside which the server turns backend sampling off."""
    # With `n_probs` the setting is only reported, and never put to use.
    asked = {"backend_sampling": True, "n_probs": 1, "response_fields": [_SETTING]}
    return {"prompt": "a", "n_predict": 1, **budget_tags(syntax), **asked}


def shows_budget(probe_reply: Json) -> bool:
    return probe_reply.get(_SETTING) is False


def split_opener(prompt: TextPrompt, syntax: ReasoningSyntax) -> tuple[TextPrompt, str] | None:
    """Returns a prompt without the opening marker that it ends with, and that ending."""
    before, opener, after = prompt.pieces[-1].rpartition(syntax.opener)
    if not opener or after.strip():
        return None
    return replace(prompt, pieces=[*prompt.pieces[:-1], before]), opener + after


def starting_with(tokens: list[int], grammar: str | None) -> str:
    """Returns a grammar for these tokens, followed by the text of `grammar` or else by any text."""
    start = "root ::= " + "".join(f"<[{token}]> " for token in tokens)
    return re.sub(r"(?m)^root ::= (.*)", rf"{start}(\1)", grammar or "root ::= .*", count=1)
