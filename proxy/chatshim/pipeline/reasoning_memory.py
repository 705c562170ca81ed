"""`remember_reasoning`: restores a turn with tool calls to how the model wrote it, when a client returns it.

Clients drop the reasoning, and write the arguments' JSON in their own way. With both put back, the next
prompt extends what the server generated, so the server need not read the call again.
"""

import hashlib

import msgspec
from msgspec.structs import replace

from chatshim.concurrency.scheduler import Work
from chatshim.events import Reply
from chatshim.request import Change, Message, Request, ToolCall
from chatshim.routing.replica import Ready
from chatshim.store import ReasoningStore
from chatshim.templates.call_ids import is_random_call_id

MAX_RECALLED_TURNS = 2000
"""Only this many of a chat's latest turns are looked up, which is more than fit in a context."""

_REASONING = Change("remember-reasoning", "Tool calls that came back without their reasoning were given it.")
_ARGUMENTS = Change("remember-arguments", "Tool calls' arguments were written as the model wrote them.")


class ReasoningMemory:
    """The turns that models have written for one API key."""

    def __init__(self, store: ReasoningStore, key: str, work: Work) -> None:
        self._store = store
        self._key = key
        self._work = work

    async def remember(self, request: Request, reply: Reply, target: Ready) -> None:
        """Keeps a reply's calls, and its reasoning if the template has a place for that."""
        profile, calls = target.profile, tuple(reply.calls)
        if not (profile.config.remember_reasoning and request.may_store and _are_ours(calls)):
            return
        has_place = profile.templating and profile.templating.chat.reasoning_field
        turn = Message("assistant", reasoning=reply.reasoning if has_place else None, tool_calls=calls)
        await self._store.put(self._key, self._name(calls, target), msgspec.json.encode(turn))

    async def recall(self, request: Request, target: Ready) -> Request:
        """Returns the request with its turns restored, or the same object if none needs that."""
        if not (request.messages and target.profile.config.remember_reasoning):
            return request
        # A call that is repeated counts once, or else copies of it could multiply the prompt.
        places = {
            self._name(calls, target): place
            for place in range(len(request.messages))[-MAX_RECALLED_TURNS:]
            if (calls := request.messages[place].tool_calls) and _are_ours(calls)
        }
        if not places or not (found := await self._store.get(self._key, [*places])):
            return request
        self._work.size += sum(map(len, found.values()))
        return await self._work(_restored, request, {places[name]: data for name, data in found.items()})

    def _name(self, calls: tuple[ToolCall, ...], target: Ready) -> str:
        """Returns a digest that takes the same key, the same model and the first call's id to arrive at."""
        return hashlib.sha256(ascii((self._key, target.backend.model, calls[0].id)).encode()).hexdigest()


def _are_ours(calls: tuple[ToolCall, ...]) -> bool:
    """Whether chatshim made the ids. Those from a server's chat route may be ones that can be guessed."""
    return bool(calls) and is_random_call_id(calls[0].id)


def _restored(request: Request, remembered: dict[int, bytes]) -> Request:
    """Restores the turn at each of these places, unless the client has changed its calls."""
    messages, changes = [*(request.messages or ())], set()
    for place, data in remembered.items():
        given, written = messages[place], msgspec.json.decode(data, type=Message)
        if given.tool_calls != written.tool_calls:
            if [*map(_meaning, given.tool_calls)] != [*map(_meaning, written.tool_calls)]:
                continue
            messages[place] = given = replace(given, tool_calls=written.tool_calls)
            changes.add(_ARGUMENTS)
        # Some clients return the reasoning as part of the content.
        if not given.reasoning and (written.reasoning or "").strip() not in given.content:
            messages[place] = replace(given, reasoning=written.reasoning)
            changes.add(_REASONING)
    made = [change for change in (_REASONING, _ARGUMENTS) if change in changes]
    return replace(request, messages=messages, changes=request.changes + made) if made else request


def _number(text: str) -> float:
    """Reads 1.0 as 1, which is how JavaScript writes it."""
    return int(number) if (number := float(text)).is_integer() else number


_decode = msgspec.json.Decoder(float_hook=_number).decode


def _meaning(call: ToolCall) -> ToolCall:
    """Returns one form for all the ways in which the same arguments can be written."""
    try:
        arguments = msgspec.json.encode(_decode(call.arguments or "{}"), order="sorted")
    except (ValueError, RecursionError):
        return call
    return replace(call, arguments=arguments.decode())
