"""Checks clients' API keys. Putting chatshim in front of a locked server never unlocks it."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Any

from chatshim.config import Config, ModelConfig, NamedKey
from chatshim.errors import ApiError
from chatshim.routing.catalog import ALL_MODELS

KEY_HEADERS = ("Authorization", "X-Api-Key")
_ADAPTER_FIELDS = ("adapter_id", "lora")
"""With these, TGI and llama.cpp choose a LoRA adapter without naming a model."""


class ClientKey:
    """The key that a request presents. Without `api_keys`, a model needs its own `upstream_api_key`."""

    def __init__(self, headers: Mapping[str, str], config: Config) -> None:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        self.value = token.strip() if scheme.lower() == "bearer" else headers.get("X-Api-Key", "")
        self._config = config
        self._entry = next(filter(self._matches, config.api_keys), None)
        named = self._entry if isinstance(self._entry, NamedKey) else None
        self.name = named.name if named else None
        self.models = named.models if named else ALL_MODELS
        """The names of the models that it may use and see."""
        self.in_flight = named.in_flight if named else None
        self.is_admin = named.admin if named else bool(self._entry or not config.api_keys)
        """Whether `api_keys` lets it use every route, as it does a plain key."""

    def require_any(self) -> None:
        """Raises a 401 unless the config holds this key, or holds none. It guards facts about all models."""
        if not self._entry and (keys := self._config.client_keys) and not any(map(self._matches, keys)):
            raise self._refusal()

    def require_admin(self) -> None:
        self.require_any()
        if not self.is_admin:
            message = f"The key {self.name!r} is for inference only. This route needs `admin: true`."
            raise ApiError(403, message, code="admin_required")

    def require_for(self, model: ModelConfig) -> None:
        if not self.opens(model):
            raise self._refusal()

    def check_adapter(self, body: Mapping[str, Any]) -> None:
        """Raises a 403 if a key that has only some models chooses an adapter, which may be another one."""
        if self.models == ALL_MODELS:
            return
        parameters = body.get("parameters")
        for name in _ADAPTER_FIELDS:
            if body.get(name) or (isinstance(parameters, dict) and parameters.get(name)):
                message = f"The key {self.name!r} has only some models, so it cannot set '{name}'."
                raise ApiError(403, message, code="model_not_allowed", param=name)

    def opens(self, model: ModelConfig) -> bool:
        """Whether this key unlocks the model's server, or that needs none."""
        if self._config.api_keys:
            return self._entry is not None
        return not model.upstream_api_key or self._matches(model.upstream_api_key)

    def may_forward(self) -> bool:
        """Whether the key can only be meant for the model server, since the config does not hold it."""
        return not self._config.api_keys and not any(map(self._matches, self._config.client_keys))

    def digest(self) -> bytes | None:
        """Returns what stands for the key in a recording, or None where no keys are set."""
        if not self._config.client_keys:
            return None
        return hashlib.blake2s(self.value.encode(errors="surrogateescape")).digest()

    def secrets(self) -> set[str]:
        """Returns this key and all that the config holds."""
        upstream = (model.upstream_api_key or "" for model in self._config.models.values())
        return {self.value, *self._config.client_keys, *upstream}

    def _matches(self, entry: str | NamedKey) -> bool:
        key = entry if isinstance(entry, str) else entry.key
        return hmac.compare_digest(self.value.encode(errors="surrogateescape"), key.encode())

    def _refusal(self) -> ApiError:
        missing = "An API key is needed, as 'Authorization: Bearer KEY'."
        message = "The API key is not valid." if self.value else missing
        return ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
