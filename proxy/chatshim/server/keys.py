"""Who may use what. Putting chatshim in front of a locked server never unlocks it."""

import hmac
from collections.abc import Iterable, Mapping

from chatshim.config import Config, ModelConfig
from chatshim.errors import ApiError

KEY_HEADERS = ("Authorization", "X-Api-Key")


def presented_key(headers: Mapping[str, str]) -> str:
    scheme, _, key = headers.get("Authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else headers.get("X-Api-Key", "")


class Keys:
    def __init__(self, config: Config) -> None:
        self._own = config.api_keys
        self._of_models = [key for model in config.models.values() if (key := model.upstream_api_key)]
        self._all_locked = bool(self._own) or len(self._of_models) == len(config.models)

    def admit(self, headers: Mapping[str, str]) -> None:
        """Before a body is read: refuses a client that no model would take."""
        if self._all_locked:
            self.require_any(headers)

    def require_any(self, headers: Mapping[str, str]) -> None:
        """For what tells of all the models."""
        if keys := self._own or self._of_models:
            _require(headers, keys)

    def require_for(self, headers: Mapping[str, str], model: ModelConfig) -> None:
        """After `admit`, once the model is known."""
        if not self._own and model.upstream_api_key:
            _require(headers, [model.upstream_api_key])

    def opens(self, headers: Mapping[str, str], model: ModelConfig) -> bool:
        """Whether the client has the key that the model needs, if it needs one."""
        keys = self._own or ([model.upstream_api_key] if model.upstream_api_key else [])
        return not keys or _is_among(presented_key(headers), keys)

    def may_forward(self, headers: Mapping[str, str]) -> bool:
        """Whether a client's key can only be meant for the server: it is none that the config holds."""
        return not self._own and not (self._of_models and _is_among(presented_key(headers), self._of_models))


def _is_among(given: str, keys: Iterable[str]) -> bool:
    data = given.encode(errors="surrogateescape")
    return any(hmac.compare_digest(data, key.encode()) for key in keys)


def _require(headers: Mapping[str, str], keys: Iterable[str]) -> None:
    given = presented_key(headers)
    if not _is_among(given, keys):
        problem = (
            "The API key is not valid." if given else "An API key is needed, as 'Authorization: Bearer KEY'."
        )
        raise ApiError(401, problem, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
