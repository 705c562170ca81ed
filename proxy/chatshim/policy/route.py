"""Decides whether chatshim or the server renders a chat."""

from typing import NamedTuple

from chatshim.errors import BadRequest
from chatshim.policy import images
from chatshim.profile import Profile
from chatshim.request import Request


class Obstacle(NamedTuple):
    """Why chatshim cannot render a chat, and what would let it."""

    reason: str
    remedy: str


def why_chat_route(request: Request, profile: Profile, *, must_render: bool) -> str | None:
    """Returns the reason why the server renders this chat, or None if chatshim does."""
    templating = profile.templating
    if not profile.model_info.templates_chats and (templating is None or profile.chat_route):
        raise BadRequest(
            "This model has no chat template, as is usual for a base model. "
            "Set `template` in chatshim's config (and not chats_as: chat), or use /v1/completions.",
            "messages",
            "no_chat_template",
        )
    if profile.chat_route and not must_render:
        return profile.chat_route
    obstacle = rendering_obstacle(request, profile)
    if obstacle and (must_render or profile.config.chats_as == "completion"):
        message = f"The chat cannot be sent as a raw completion: {obstacle.reason}. {obstacle.remedy}"
        raise BadRequest(message, "messages")
    return obstacle.reason if obstacle else None


def rendering_obstacle(request: Request, profile: Profile) -> Obstacle | None:
    if profile.templating is None:
        return Obstacle(str(profile.template_lack), "Set `template`.")
    if not images.can_go_raw(request, profile):
        return Obstacle(
            "the chat holds an image, a sound or a file that the raw route cannot take",
            "Send only text, or use chats_as: auto.",
        )
    if request.tools and profile.templating.reply.tool_format is None:
        return Obstacle(
            "the template's tool-call syntax is unknown", "Set `tool_format`, or use chats_as: auto."
        )
    if hidden := profile.model_info.hidden_tokens:
        output = profile.templating.reply.output_syntax
        if request.tools or output.reasoning or output.wrapper.open:
            reason = f"the server hides {', '.join(sorted(hidden))} from the model's output"
            return Obstacle(reason, "Use chats_as: auto.")
    return None
