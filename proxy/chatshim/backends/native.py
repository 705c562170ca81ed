"""The interface of a server's own generation route."""

from abc import ABC, abstractmethod
from typing import ClassVar

from chatshim.backends.http.client import Json
from chatshim.errors import ApiError
from chatshim.plan import Plan


class NativeExchange(ABC):
    """A request on a server's own generation route, whose prompts are to follow the policy."""

    prompts: list[str | list[int]]
    echo_key: ClassVar[bytes]
    """Only a payload that holds this can echo a prompt."""

    @abstractmethod
    async def build_request(self, plans: list[Plan]) -> Json:
        """The client's body with the planned prompts in place of its own."""

    @abstractmethod
    def restore(self, payload: Json) -> None:
        """Put the client's prompt wherever the reply echoes the planned one."""

    @abstractmethod
    def goes_on(self, event: Json) -> bool:
        """Whether a whole stream has more events after this one."""

    @abstractmethod
    def failure(self, error: ApiError) -> Json:
        """The event with which the server would end a stream that failed."""
