"""Runs `chatshim serve`: listens, reports on the models, reloads the config, and drains on a signal."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol
from urllib.parse import urlsplit

from chatshim.concurrency.detached import run_detached
from chatshim.config import Config
from chatshim.errors import ConfigError
from chatshim.logs.formats import set_up_logging
from chatshim.runtime.config_source import ConfigSource
from chatshim.runtime.listeners import open_listeners
from chatshim.runtime.process import on_signal, run
from chatshim.runtime.startup_report import announce, report_models

Address = tuple[str, int]

POLL_SECONDS = 0.25
RESTART_KEYS = ("listen", "workers", "store")

log = logging.getLogger("chatshim")


class Service(Protocol):
    """The gateway in this process, or a pool of workers that each run one."""

    def reload(self, config: Config) -> None: ...
    def reprobe(self) -> None: ...
    async def probed(self) -> list[dict[str, Any]]: ...


def serve(source: ConfigSource) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A reload that comes too early must not be fatal.
    config = source.load()
    set_up_logging(config.log_format)
    listeners = open_listeners(config.listen, config.workers)
    address = listeners[0].getsockname()[:2]
    _refuse_own_address(config, *address)
    run(_serve(source, config, listeners, address))


async def _serve(
    source: ConfigSource, config: Config, listeners: list[socket.socket], address: Address
) -> None:
    stop, hangup = asyncio.Event(), asyncio.Event()
    _handle_signals(stop, hangup.set)
    async with _service(config, listeners) as service, asyncio.TaskGroup() as group:
        announce(config, *address)
        tasks = [
            group.create_task(_report(service)),
            group.create_task(_reload_on_change(source, config, address, service, hangup)),
        ]
        await stop.wait()
        log.info("Stopping once open requests have finished. Ctrl-C ends them now.")
        for task in tasks:
            task.cancel()


def _service(config: Config, listeners: list[socket.socket]) -> AbstractAsyncContextManager[Service]:
    if config.workers > 1:
        from chatshim.runtime.pool import worker_pool

        return worker_pool(config, listeners)
    from chatshim.server import serving

    return serving(config, listeners[0])


def _handle_signals(stop: asyncio.Event, reload: Callable[[], None]) -> None:
    def interrupt() -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    on_signal(signal.SIGTERM, stop.set)
    on_signal(signal.SIGINT, interrupt)
    if sys.platform != "win32":
        on_signal(signal.SIGHUP, reload)


async def _report(service: Service) -> None:
    report_models(await service.probed())


async def _reload_on_change(
    source: ConfigSource, started: Config, address: Address, service: Service, hangup: asyncio.Event
) -> None:
    """Reloads when a file changes, and on SIGHUP, which also has the servers probed again.

    Whatever goes wrong, the old config stays.
    """
    while True:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(hangup.wait(), POLL_SECONDS)
        if hangup.is_set():
            hangup.clear()
            service.reprobe()
        elif not source.changed():
            continue
        try:
            config = _keep_restart_keys(await asyncio.wrap_future(run_detached(source.load)), started)
            _refuse_own_address(config, *address)
            service.reload(config)
        except Exception as error:
            is_bug = not isinstance(error, ConfigError)
            log.error("Not reloaded; the old config stays. %s", error, exc_info=is_bug)
        else:
            set_up_logging(config.log_format)
            log.info("Reloaded the config and templates.")


def _keep_restart_keys(config: Config, started: Config) -> Config:
    kept = {key: getattr(started, key) for key in RESTART_KEYS}
    for key, value in kept.items():
        if getattr(config, key) != value:
            log.warning("A change to %s needs a restart. Until then it stays as it was.", key)
    return config.model_copy(update=kept)


def _refuse_own_address(config: Config, host: str, port: int) -> None:
    """Refuses an upstream that is chatshim itself, as when it takes the port of a server that is down."""
    own = {host, "localhost", "127.0.0.1"} if host in ("127.0.0.1", "0.0.0.0", "::") else {host}
    for model in config.models.values():
        for url in map(urlsplit, model.upstream):
            if url.port == port and url.hostname in own:
                raise ConfigError(f"{url.geturl()} is chatshim's own address. Choose another with --listen.")
