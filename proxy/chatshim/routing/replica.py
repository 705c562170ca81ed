"""One server of one model: its health checks, and a new probe whenever the model may have changed."""

import asyncio
import logging
import time
from typing import NamedTuple

from chatshim.backends.base import Backend
from chatshim.backends.http.client import KEY_HINT, Json, Transport, UpstreamClient
from chatshim.backends.http.errors import OutOfSockets
from chatshim.backends.model_list import count_models, find_entry, is_lora_adapter, list_models
from chatshim.backends.registry import BACKENDS, detect_backend, generating_backend
from chatshim.config import ANY_MODEL, ModelConfig
from chatshim.discovery.probe import probe
from chatshim.errors import ApiError, ConfigError, Problem
from chatshim.profile import Profile
from chatshim.routing.affinity import find_reply_cue

RECHECK_SECONDS = 0.2
"""Requests for a server that is down have it checked no more often than this."""
PROBE_SECONDS = 600
"""Enough for a router to load a large model."""
REPROBE_SECONDS = 15
"""A probe is costly, so its refusal of a model stands for this long, unless the server changes."""

log = logging.getLogger("chatshim")


class Ready(NamedTuple):
    """A replica as it was probed. A request keeps this view even if the replica changes meanwhile."""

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
        """The adapter for the server at the URL. That of `ready` may be for another, behind it."""
        self.ready: Ready | None = None
        """Set while it can take requests."""
        self.problem: Problem | None = Problem("It has not been probed yet.")
        self.signature: object = None
        """The model as last probed, for comparison with the other replicas."""
        self.slow = False
        """It does not answer health checks in time, as a very busy server may not."""
        self.in_flight = 0
        self._identity: object = None
        self._kind: type[Backend] | None = None
        self._wants_probe = False
        self._check: asyncio.Task[None] | None = None
        self._checked_at = 0.0
        self._refusal: tuple[object, float, Problem] | None = None

    @property
    def is_unloaded(self) -> bool:
        """The server is well, and would load the model if asked."""
        return self.problem is None and self.ready is None

    def check(self, *, load: bool = False) -> asyncio.Task[None]:
        """Returns the running check, or a new one. Only with `load` may it make the server load the model."""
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
        """Takes note that a request failed on this replica."""
        if error.code == "upstream_unavailable":
            self._set_problem(Problem(error.message, error.hint))
        elif error.status == 503:  # It may be loading, or only busy.
            self.check()

    def close(self) -> None:
        if self._check:
            self._check.cancel()

    async def _run_check(self, load: bool) -> None:
        wants_probe, self._wants_probe = self._wants_probe, False
        try:
            await self._refresh(load, wants_probe)
            self._set_problem(None)
        except OutOfSockets as error:
            if self.ready is None:
                self._set_problem(Problem(error.message, error.hint))
        except ApiError as error:
            self._refusal = None
            self.slow = error.status == 504 and self.ready is not None
            if not self.slow:
                key_problem = Problem(self.upstream.key_advice, KEY_HINT)
                self._set_problem(
                    key_problem if error.status in (401, 403) else Problem(error.message, error.hint)
                )
        except ConfigError as error:
            self._set_problem(Problem(error.message, error.hint))
        except Exception as error:
            kind = type(error).__name__
            problem = Problem(f"chatshim's own probe failed with {kind}; its log has the traceback.")
            if problem != self.problem:
                log.exception("The probe of model %s at %s failed.", self._name, self.upstream.label)
            self._refuse(self._identity, problem)
            self._set_problem(problem)
        finally:
            self._checked_at = time.monotonic()

    async def _refresh(self, load: bool, wants_probe: bool) -> None:
        """Checks the server's health, and probes the model if it is new or has changed."""
        kind = await self._find_kind()
        backend = kind(self.upstream, self._choose_entry(kind))
        backend.is_only_model = count_models(self.model_entries) == 1
        identity = await backend.identity()
        self.slow = False
        same_model = type(self.backend) is kind and _name_and_revision(self.backend) == _name_and_revision(
            backend
        )
        if same_model and self.ready and (identity == self._identity or None in (identity, self._identity)):
            self._identity = identity or self._identity
            if not wants_probe or identity is None:
                return
        else:
            self.backend, self.ready, self._identity = backend, None, identity
        if identity is not None or load:
            generating, profile = await self._probe(backend, identity)
            self.backend = backend
            self.ready = Ready(self, generating, profile, find_reply_cue(profile.templating))
            info = profile.model_info
            self.signature = (type(generating), info.fingerprint, info.template, info.bos, profile.adds_bos)

    async def _find_kind(self) -> type[Backend]:
        """Returns the server's adapter, and lists its models again unless that would disturb it."""
        kind, self._kind = self._kind, None  # A server that fails a check may come back as another.
        if kind and kind.health_path:
            await self.upstream.read(await self.upstream.get(kind.health_path))
        else:
            self.model_entries = await list_models(self.upstream)
            named = self._config.backend
            kind = detect_backend(self.model_entries[0]) if named == "auto" else BACKENDS[named]
            kind.configure(self.upstream)
        self._kind = kind
        return kind

    async def _probe(self, backend: Backend, identity: object) -> tuple[Backend, Profile]:
        if self._refusal:
            refused, until, reason = self._refusal
            if refused == identity and time.monotonic() < until:
                raise ConfigError(reason.message, hint=reason.hint)
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                generating = await generating_backend(backend)
                return generating, await probe(generating, self._config)
        except TimeoutError:
            raise ConfigError(f"The probe of the model has not ended after {PROBE_SECONDS} s.") from None
        except ConfigError as error:
            self._refuse(identity, Problem(error.message, error.hint))
            raise

    def _refuse(self, identity: object, reason: Problem) -> None:
        self._refusal = identity, time.monotonic() + REPROBE_SECONDS, reason

    def _choose_entry(self, kind: type[Backend]) -> Json:
        """Returns the entry of `/v1/models` that the config means."""
        wanted = self._config.upstream_model
        if entry := find_entry(self.model_entries, wanted or self._name):
            return entry
        bases = [entry for entry in self.model_entries if not is_lora_adapter(entry)]
        alone = count_models(bases) == 1 and not (wanted and kind.checks_model_name)
        if alone or (self._name == ANY_MODEL and not wanted):
            # Ollama's order varies, and a request that named this model must not reach another.
            return (self.backend and find_entry(bases, self.backend.model)) or bases[0]
        names = [entry["id"] for entry in self.model_entries]
        message = f"Set upstream_model to one of the server's models: {', '.join(names)}."
        raise ConfigError(message, hint=f"upstream_model: {names[0]}")

    def _set_problem(self, problem: Problem | None) -> None:
        if problem != self.problem and self._checked_at:
            where = f"Model {self._name} at {self.upstream.label}"
            if problem:
                log.warning("%s is not ready: %s", where, problem.message)
            else:
                log.info("%s is ready", where)
        self.problem = problem
        if problem:
            self.ready = None


def _name_and_revision(backend: Backend) -> tuple[str, object]:
    return backend.model, backend.revision
