"""The part of a request's explanation that follows from its plan alone, with no help from a server."""

from msgspec import Struct

from chatshim.plan import Plan, ServerChat, TextPrompt
from chatshim.profile import Profile
from chatshim.request import Change


class Explanation(Struct):
    """What a model sees for one prompt, and why."""

    template: str | None
    """Where the template came from, or None for a raw prompt."""
    prompt: str | None
    """None if the server renders the chat, or if the prompt is token ids."""
    changes: list[Change]
    stops: list[str]
    grammar: str | None
    relaxed: list[str]
    """The places in a schema that the grammar lacks, and that only validation enforces."""


def explain_plan(plan: Plan, profile: Profile) -> Explanation:
    template = None
    if isinstance(plan.prompt, ServerChat):
        template = "applied by the server"
    elif plan.request.messages is not None and profile.templating:
        template = profile.templating.chat.template.name
    return Explanation(
        template=template,
        prompt=plan.prompt.text if isinstance(plan.prompt, TextPrompt) else None,
        changes=[*plan.changes],
        stops=[*plan.answer_stops, *plan.stops],
        grammar=plan.grammar,
        relaxed=[*plan.constraints.relaxed] if plan.constraints else [],
    )
