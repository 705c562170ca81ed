"""What the access log and the metrics are told about one request."""

import time
from dataclasses import dataclass, field

from chatshim.errors import ApiError
from chatshim.events import Usage
from chatshim.request import Change
from chatshim.routing.model import Model


@dataclass(eq=False)
class RequestRecord:
    id: str
    method: str
    path: str
    """The path, normalized to what the most lenient server would read."""
    route: str = "other"
    """The metrics' label for the route that matched."""
    started: float = field(default_factory=time.monotonic)
    first_token: float | None = None
    key_name: str | None = None
    """The name of the client's key, if it is a named one."""
    model: Model | None = None
    changes: list[Change] = field(default_factory=list)
    usage: Usage | None = None
    error: ApiError | None = None

    @property
    def rules(self) -> list[str]:
        """The names of the rules that changed the request, each once."""
        return list(dict.fromkeys([change.rule for change in self.changes]))
