"""A final assistant turn is continued, unless something calls for a new one."""

from chatshim.errors import BadRequest
from chatshim.request import Change, Message, Request


def continues(request: Request, final: Message, constrained: bool, changes: list[Change]) -> bool:
    asked = request.continue_final_message
    if asked and request.add_generation_prompt:
        message = "'continue_final_message' and 'add_generation_prompt' cannot both be true."
        raise BadRequest(message, "continue_final_message", "invalid_value")
    if final.role != "assistant" or final.tool_calls:
        if asked:
            message = "'continue_final_message' needs a last message of the assistant's, without tool calls."
            raise BadRequest(message, "continue_final_message", "invalid_value")
        return False
    if asked is False or request.add_generation_prompt:
        return False
    if constrained:
        changes.append(
            Change("prefill", "The last assistant turn is closed: a grammar starts from its beginning.")
        )
        return False
    changes.append(Change("prefill", "The last assistant turn is continued."))
    return True


def close_for_server(messages: list[Message], changes: list[Change]) -> list[Message]:
    """For a chat route that would continue any final assistant turn."""
    if messages[-1].role != "assistant":
        return messages
    changes.append(Change("prefill", "A blank user turn was added, so that the server closes the last turn."))
    # Some templates refuse empty content, and old builds of llama.cpp print it as "None".
    return [*messages, Message("user", " ")]
