"""The interface of a server's own generation route."""

from abc import ABC, abstractmethod
from typing import ClassVar

from chatshim.backends.http.client import Json
from chatshim.errors import ApiError
from chatshim.plan import Plan


class NativeExchange(ABC):
    """A request on a server's own generation route, whose prompts are to follow the policy."""

    prompts: list[str | list[int]]
    choices_per_prompt = 1
    echo_key: ClassVar[bytes]
    """A payload that lacks these bytes cannot echo a prompt."""

    @abstractmethod
    async def build_request(self, plans: list[Plan]) -> Json:
        """Returns the client's body with the planned prompts in place of its own."""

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
