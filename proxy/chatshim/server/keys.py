"""Checks clients' API keys. Putting chatshim in front of a locked server never unlocks it."""

import hmac
from collections.abc import Mapping

from chatshim.config import Config, ModelConfig
from chatshim.errors import ApiError

KEY_HEADERS = ("Authorization", "X-Api-Key")


class ClientKey:
    """The key that a request presents. Without `api_keys`, a model needs its own `upstream_api_key`."""

    def __init__(self, headers: Mapping[str, str], config: Config) -> None:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        self.value = token.strip() if scheme.lower() == "bearer" else headers.get("X-Api-Key", "")
        self._config = config

    def require_any(self) -> None:
        """Raises a 401 unless the config holds this key, or holds none. It guards facts about all models."""
        if (keys := self._config.client_keys) and not self._is_among(keys):
            raise self._refusal()

    def require_for(self, model: ModelConfig) -> None:
        if not self.opens(model):
            raise self._refusal()

    def opens(self, model: ModelConfig) -> bool:
        """Whether this is the key that the model needs, if it needs one."""
        keys = self._config.api_keys or ([model.upstream_api_key] if model.upstream_api_key else [])
        return not keys or self._is_among(keys)

    def may_forward(self) -> bool:
        """Whether the key can only be meant for the model server, since the config does not hold it."""
        return not self._config.api_keys and not self._is_among(self._config.client_keys)

    def _is_among(self, keys: list[str]) -> bool:
        given = self.value.encode(errors="surrogateescape")
        return any(hmac.compare_digest(given, key.encode()) for key in keys)

    def _refusal(self) -> ApiError:
        missing = "An API key is needed, as 'Authorization: Bearer KEY'."
        message = "The API key is not valid." if self.value else missing
        return ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
