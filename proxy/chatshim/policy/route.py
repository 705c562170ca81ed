"""Whether a chat is rendered here or by the server."""

from chatshim.errors import BadRequest
from chatshim.profile import Profile
from chatshim.request import Request


def why_chat_route(request: Request, profile: Profile, *, must_render: bool) -> str | None:
    """The reason for which the server renders this chat, or None if chatshim does."""
    templating = profile.templating
    if not profile.served.templates_chats and (templating is None or profile.chat_route):
        raise BadRequest(
            "This model has no chat template, as is usual for a base model. "
            "Set `template` in chatshim's config (and not chats_as: chat), or use /v1/completions.",
            "messages",
            "no_chat_template",
        )
    if profile.chat_route and not must_render:
        return profile.chat_route
    if templating is None:
        need, mend = str(profile.template_lack), "Set `template`."
    elif any(message.parts for message in request.messages or ()):
        need, mend = "the chat holds an image, a sound or a file", "Send only text, or use chats_as: auto."
    elif request.tools and templating.reply.tool_format is None:
        need, mend = "the template's tool-call syntax is unknown", "Set `tool_format`, or use chats_as: auto."
    else:
        return None
    if must_render or profile.config.chats_as == "completion":
        raise BadRequest(f"The chat cannot be sent as a raw completion: {need}. {mend}", "messages")
    return need
