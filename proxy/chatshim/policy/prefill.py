"""Decides whether a final assistant turn is continued (a prefill) or closed."""

from chatshim.errors import BadRequest
from chatshim.parsers import ReplyFormat
from chatshim.profile import ModelInfo
from chatshim.request import Change, Message, Request

_CLOSED = Change("prefill", "The last assistant turn is closed: a grammar starts from its beginning.")


def continues(request: Request, model_info: ModelInfo, constrained: bool, changes: list[Change]) -> bool:
    asked, final = request.continue_final_message, (request.messages or [])[-1]
    if asked and request.add_generation_prompt:
        message = "'continue_final_message' and 'add_generation_prompt' cannot both be true."
        raise BadRequest(message, "continue_final_message", "invalid_value")
    if final.role != "assistant" or final.tool_calls:
        if asked:
            message = "'continue_final_message' needs a last message of the assistant's, without tool calls."
            raise BadRequest(message, "continue_final_message", "invalid_value")
        return False
    if asked is False or request.add_generation_prompt or not (asked or model_info.continues_final_turn):
        return False
    if constrained:
        changes.append(_CLOSED)
        return False
    changes.append(Change("prefill", "The last assistant turn is continued."))
    return True


def open_reasoning(request: Request, final: Message) -> str | None:
    """Returns the reasoning of a continued turn, if that is the part which goes on."""
    part = request.continue_final_message
    goes_on = part == "reasoning_content" or (part != "content" and not final.content)
    return final.reasoning if goes_on else None


def resume_reasoning(prompt: str, reasoning: str, reply: ReplyFormat) -> str | None:
    """Adds open reasoning to a prompt that opens a turn. Returns None if the model cannot reason there."""
    thinking, syntax = reply.thinking(prompt), reply.output_syntax.reasoning
    if thinking == "closed" or syntax is None:
        return None
    return prompt + ("" if thinking == "open" else syntax.open) + reasoning


def close_for_server(messages: list[Message], changes: list[Change]) -> list[Message]:
    """Adds a blank user turn, for a chat route that would otherwise continue the final assistant turn."""
    if messages[-1].role != "assistant":
        return messages
    changes.append(Change("prefill", "A blank user turn was added, so that the server closes the last turn."))
    # Some templates refuse empty content, and old builds of llama.cpp print it as "None".
    return [*messages, Message("user", " ")]
