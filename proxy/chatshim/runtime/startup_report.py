"""Tells the operator at start-up where to point clients, and what was found out about each model."""

import ipaddress
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from chatshim.config import ANY_MODEL, Config, join_address

log = logging.getLogger("chatshim")


def announce(config: Config, host: str, port: int) -> None:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    bound, base = join_address(host, port), join_address(reachable, port)
    workers = f" with {config.workers} workers" if config.workers > 1 else ""
    log.info("Listening on %s%s. Base URL for clients: http://%s/v1", bound, workers, base)
    if config.record:
        log.info(
            "Recording the last %d requests, in memory: http://%s/chatshim/#requests", config.record, base
        )
    if not ipaddress.ip_address(host).is_loopback and not config.is_locked:
        log.warning("Other machines can connect, and chatshim asks them for no key. Set api_keys.")


def report_models(models: list[dict[str, Any]]) -> None:
    for model in models:
        log.log(logging.INFO if model["ready"] else logging.WARNING, "\n".join(_lines(model)))
        for warning in model["warnings"]:
            log.warning("Model %s: %s", model["name"], warning)


def _lines(model: Mapping[str, Any]) -> Iterator[str]:
    if not model["ready"]:
        subject = "The model" if model["name"] == ANY_MODEL else f"Model {model['name']}"
        urls = ", ".join(each["url"] for each in model["upstreams"])
        yield f"{subject} at {urls} is not ready: {model['fault']}"
        yield "Its requests get a 503 until it is. chatshim keeps trying."
        return
    yield f"Model {model['name']} is ready"
    yield from (f"{label:<10} {value}" for label, value in findings(model).items())


def findings(model: Mapping[str, Any]) -> dict[str, str]:
    """Returns what was found out about a ready model, as values by their labels."""
    servers = (
        each["url"] if each["ready"] else f"{each['url']} ({each['fault']})" for each in model["upstreams"]
    )
    adder = ", added by the tokenizer" if model["adds_bos"] else ""
    rows = {
        "server": f"{model['backend']} at {', '.join(servers)}",
        "others": ", ".join(model["also_serves"]),
        "template": model["template"],
        "chats": model["chat_route"] and f"take the server's chat route: {model['chat_route']}",
        "BOS": f"{model['bos']}{adder}" if model["bos"] else "none",
        "EOS": model["eos"],
        "stops": ", ".join(map(repr, model["stops"] or ())),
        "context": model["context"] and f"{model['context']} tokens",
        "tools": model["tool_format"],
        "reasoning": model["reasoning_format"],
    }
    return {label: value for label, value in rows.items() if value}
