"""The interface of a server's own generation route."""

from abc import ABC, abstractmethod
from typing import ClassVar

from chatshim.backends.http.client import Json
from chatshim.errors import ApiError
from chatshim.plan import Plan


def token_limit(*values: object) -> int | None:
    """Returns the first value that is set, if it is a limit. A negative number or another type is none."""
    value = next((value for value in values if value is not None), None)
    return int(value) if isinstance(value, int | float) and value >= 0 else None


class NativeExchange(ABC):
    """A request on a server's own generation route, whose prompts are to follow the policy."""

    prompts: list[str | list[int]]
    choices_per_prompt = 1
    max_tokens: int | None
    """The client's limit, if it has set one."""
    echo_key: ClassVar[bytes]
    """A payload that lacks these bytes cannot echo a prompt."""

    @abstractmethod
    async def build_request(self, plans: list[Plan]) -> Json:
        """Returns the client's body with the planned prompts, and whatever else the plans' request sets."""

    @abstractmethod
    def restore_prompt(self, payload: Json) -> None:
        """Puts the client's prompt wherever the reply echoes the planned one."""

    @abstractmethod
    def generated(self, payload: Json) -> tuple[int, str]:
        """Returns the index of the choice that a reply or an event is about, and the model's text in it."""

    @abstractmethod
    def expects_more(self, event: Json) -> bool:
        """Returns whether a complete stream has more events after this one."""

    @abstractmethod
    def error_event(self, error: ApiError) -> Json:
        """Returns the event with which the server would end a stream that failed."""
