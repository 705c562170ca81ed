"""Reads the request that `chatshim explain` is asked about, from a file, standard input or the options."""

import json
import sys
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from chatshim.errors import ConfigError
from chatshim.logs.formats import printable

_BLOCK_BYTES = 1024 * 1024


def read_request(path: str | None, system: str | None, user: str | None, max_bytes: int) -> dict[str, Any]:
    """Returns the request's body. A `path` of `-` is standard input."""
    if system is not None or user is not None:
        if path:
            raise ConfigError("give either a request file, or --system and --user.")
        return _chat(system=system, user=user)
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    file = None if path == "-" else path
    name = printable(file or "standard input")
    data = _read(file, name, max_bytes) if path or is_piped else b""
    if not data and not path:
        print("No request was given, so this is a sample chat. See --help.", file=sys.stderr)
        return _chat(system="You are a helpful assistant.", user="Hello!")
    return _parse(data, name)


def _chat(**turns: str | None) -> dict[str, Any]:
    return {"messages": [{"role": role, "content": text} for role, text in turns.items() if text is not None]}


def _read(file: str | None, name: str, max_bytes: int) -> bytes:
    try:
        with Path(file).open("rb") if file else nullcontext(sys.stdin.buffer) as stream:
            # One read of `max_bytes` would reserve them all, however small the file.
            blocks = iter(lambda: stream.read(_BLOCK_BYTES), b"")
            data = b"".join(islice(blocks, max_bytes // _BLOCK_BYTES + 1))
    except OSError as error:
        raise ConfigError(
            f"cannot read {name}: {error.strerror}. Give a JSON file, or --user TEXT."
        ) from None
    if len(data) > max_bytes:
        raise ConfigError(f"{name} is larger than {max_bytes} bytes (limits.body_bytes).")
    return data


def _parse(data: bytes, name: str) -> dict[str, Any]:
    try:
        body = json.loads(data)  # Given bytes, it reads UTF-8 and UTF-16, with or without a BOM.
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text (is it Latin-1?). Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        raise ConfigError(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise ConfigError(f"{name} must hold a JSON object, such as one with 'messages'.")
    return body
