"""One server of one model: watched, and probed again whenever it may have changed."""

import asyncio
import logging
import time
from typing import NamedTuple, TypedDict

from chatshim.backends.base import Backend
from chatshim.backends.http.client import Json, Transport, UpstreamClient, parse
from chatshim.backends.http.errors import OutOfSockets
from chatshim.backends.llamacpp import LlamaCpp
from chatshim.backends.tgi import Tgi
from chatshim.backends.vllm import Vllm
from chatshim.config import ANY_MODEL, ModelConfig
from chatshim.discovery.probe import probe
from chatshim.errors import ApiError, ConfigError
from chatshim.profile import Profile
from chatshim.routing.affinity import find_reply_cue

BACKENDS: dict[str, type[Backend]] = {kind.capabilities.name: kind for kind in (LlamaCpp, Vllm, Tgi)}
RECHECK_SECONDS = 0.2
"""Requests for a server that is down have it checked no more often than this."""
PROBE_SECONDS = 600
"""Enough for a router to load a large model."""
REPROBE_SECONDS = 15
"""A probe is costly, so its refusal of a model stands for this long, unless the server changes."""

log = logging.getLogger("chatshim")


def distinct_models(model_entries: list[Json]) -> int:
    """vLLM lists a model once for each of its names."""
    return len({model_entry.get("root") or model_entry["id"] for model_entry in model_entries})


class _ModelEntry(TypedDict):
    id: str


class _ModelList(TypedDict):
    """The least that a server's `/v1/models` must hold."""

    data: list[_ModelEntry]


class Ready(NamedTuple):
    """A replica as it was probed. A request keeps to this even if the replica changes under it."""

    replica: "Replica"
    backend: Backend
    profile: Profile
    reply_cue: str | None
    """What ends the first turn of a conversation that comes as a raw prompt."""


class Reachable(NamedTuple):
    """A replica whose kind of server is known, if not yet its model."""

    replica: "Replica"
    backend: Backend


class Replica:
    def __init__(self, name: str, config: ModelConfig, url: str, transport: Transport) -> None:
        self._name = name
        self._config = config
        self.upstream = UpstreamClient(transport, url, config.upstream_api_key)
        self.model_entries: list[Json] = []
        """The models that the server lists."""
        self.backend: Backend | None = None
        self.ready: Ready | None = None
        """Set while it can take requests."""
        self.fault: str | None = "It has not been probed yet."
        self.signature: object = None
        """What its model was when last probed."""
        self.slow = False
        """It does not answer health checks in time, as a very busy server may not."""
        self.in_flight = 0
        self._identity: object = None
        self._wants_probe = False
        self._check: asyncio.Task[None] | None = None
        self._checked_at = 0.0
        self._refusal: tuple[object, float, str] | None = None

    @property
    def is_unloaded(self) -> bool:
        """The server is well, and would load the model if asked."""
        return self.fault is None and self.ready is None

    def check(self, *, load: bool = False) -> asyncio.Task[None]:
        """The running check, or a new one. Only with `load` may it make the server load the model."""
        current = self._check
        is_urgent = self._wants_probe or (load and self.is_unloaded)
        if current is None or (
            current.done() and (is_urgent or time.monotonic() - self._checked_at > RECHECK_SECONDS)
        ):
            current = self._check = asyncio.create_task(self._run_check(load))
        return current

    def reprobe(self) -> None:
        """Probes the model again even if it seems unchanged. Meanwhile, requests use the old profile."""
        self._wants_probe, self._refusal = True, None
        # A check that is already running may be past the point at which it decides.
        self.check().add_done_callback(
            lambda check: self._wants_probe and not check.cancelled() and self.check()
        )

    def failed(self, error: ApiError) -> None:
        """A request has found it faulty."""
        if error.code == "upstream_unavailable":
            self._set_fault(error.message)
        elif error.status == 503:  # It may be loading, or only busy.
            self.check()

    def close(self) -> None:
        if self._check:
            self._check.cancel()

    async def _run_check(self, load: bool) -> None:
        wants_probe, self._wants_probe = self._wants_probe, False
        try:
            await self._look(load, wants_probe)
            self._set_fault(None)
        except OutOfSockets as error:
            if self.ready is None:
                self._set_fault(error.message)
        except ApiError as error:
            self._refusal = None
            self.slow = error.status == 504 and self.ready is not None
            if not self.slow:
                self._set_fault(self.upstream.key_advice if error.status in (401, 403) else error.message)
        except ConfigError as error:
            self._set_fault(str(error))
        except Exception as error:
            fault = f"chatshim's own probe failed with {type(error).__name__}; its log has the traceback."
            if fault != self.fault:
                log.exception("The probe of model %s at %s failed.", self._name, self.upstream.label)
            self._refuse(self._identity, fault)
            self._set_fault(fault)
        finally:
            self._checked_at = time.monotonic()

    async def _look(self, load: bool, wants_probe: bool) -> None:
        self.model_entries = await self._list_models()
        kind = self._detect(self.model_entries[0])
        model_entry = self._choose(kind)
        backend = kind(self.upstream, model_entry)
        self.upstream.keep_alive = kind.keep_alive
        identity = await backend.identity()
        self.slow = False
        same_model = self.backend is not None and (type(self.backend), self.backend.model) == (
            kind,
            backend.model,
        )
        if same_model and self.ready and (identity == self._identity or None in (identity, self._identity)):
            self._identity = identity or self._identity
            if not wants_probe or identity is None:
                return
        else:
            self.backend, self.ready, self._identity = backend, None, identity
        if identity is not None or load:
            profile = await self._probe(backend, identity)
            self.backend = backend
            self.ready = Ready(self, backend, profile, find_reply_cue(profile.templating))
            model_info = profile.model_info
            self.signature = (
                kind,
                model_info.fingerprint,
                model_info.template,
                model_info.bos,
                profile.adds_bos,
            )

    async def _probe(self, backend: Backend, identity: object) -> Profile:
        if self._refusal:
            refused, until, reason = self._refusal
            if refused == identity and time.monotonic() < until:
                raise ConfigError(reason)
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                return await probe(backend, self._config)
        except TimeoutError:
            raise ConfigError(f"The probe of the model has not ended after {PROBE_SECONDS} s.") from None
        except ConfigError as error:
            self._refuse(identity, str(error))
            raise

    def _refuse(self, identity: object, reason: str) -> None:
        self._refusal = identity, time.monotonic() + REPROBE_SECONDS, reason

    async def _list_models(self) -> list[Json]:
        response = await self.upstream.get("/v1/models")
        data = await self.upstream.read(response)
        if response.status in (401, 403):
            raise ConfigError(self.upstream.key_advice)
        if response.status == 503:
            raise ConfigError("The model server is still loading.")
        if response.status != 200:
            raise ConfigError(f"The server answers {response.status} for /v1/models. Is the URL right?")
        parse(data, _ModelList)
        model_entries: list[Json] = parse(data)["data"]
        if not model_entries:
            raise ConfigError("The server lists no model.")
        return model_entries

    def _detect(self, model_entry: Json) -> type[Backend]:
        if self._config.backend != "auto":
            return BACKENDS[self._config.backend]
        for kind in BACKENDS.values():
            if kind.recognises(model_entry):
                return kind
        raise ConfigError(f"The server is none of {', '.join(BACKENDS)}. If it is one of them, set backend.")

    def _choose(self, kind: type[Backend]) -> Json:
        wanted = self._config.upstream_model
        for model_entry in self.model_entries:
            if model_entry["id"] == (wanted or self._name):
                return model_entry
        bases = [
            model_entry for model_entry in self.model_entries if not model_entry.get("parent")
        ]  # The others are LoRA adapters.
        alone = distinct_models(bases) == 1 and not (wanted and kind.checks_model_name)
        if alone or (self._name == ANY_MODEL and not wanted):
            return bases[0]
        names = ", ".join(model_entry["id"] for model_entry in self.model_entries)
        raise ConfigError(f"Set upstream_model to one of the server's models: {names}.")

    def _set_fault(self, fault: str | None) -> None:
        if fault != self.fault and self._checked_at:
            where = f"Model {self._name} at {self.upstream.label}"
            if fault:
                log.warning("%s is not ready: %s", where, fault)
            else:
                log.info("%s is ready", where)
        self.fault = fault
        if fault:
            self.ready = None
