"""Validates the settings that have a syntax of their own. No error quotes a value that may be secret."""

import re
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, StringConstraints, TypeAdapter

ANY_MODEL = "*"
"""The name of a model that stands for every model that its server lists, each under its own name."""
MEMORY = "memory"
"""The value of `store` with which nothing is written to disk."""

_ADDRESS = re.compile(r"(?:http://)?(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?([0-9]{1,5})/?", re.ASCII)
_HOST = re.compile(r"[\w.:%-]+")
_API_SUFFIX = re.compile(r"(/+v1(/chat/completions|/completions|/responses|/models)?)?/*$")
_REDIS_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "unix")
_NEVER_DEFAULTED = ("model", "messages", "prompt", "input", "stream")
_ONE_API_ONLY = {
    **dict.fromkeys(("system", "instructions", "system_prompt"), "the model's own `system_prompt`"),
    **dict.fromkeys(("text", "output_format"), "`response_format`"),
    **dict.fromkeys(("tools", "functions", "function_call"), "`tool_choice`"),
    "output_config": "`reasoning_effort` or `response_format`",
    "stop_sequences": "`stop`",
    "max_new_tokens": "`max_tokens`",
}
"""The fields that not every API reads, or not in one form, each with what to write in its place."""


def split_address(address: str) -> tuple[str, int]:
    """Returns the host and port of `HOST:PORT`. A port alone is on loopback."""
    match = _ADDRESS.fullmatch(address.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(
            f"{address!r} is not HOST:PORT with a port up to 65535. "
            "Write it like 127.0.0.1:8090, 0.0.0.0:8090 or [::1]:8090."
        )
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _address(address: str) -> str:
    return join_address(*split_address(address))


def _server_url(url: str) -> str:
    example = "Write it like http://127.0.0.1:8080."
    try:
        parts = urlsplit(url.strip().partition("/#/")[0])  # as copied from llama.cpp's own page
        port = parts.port
    except ValueError:
        raise ValueError(f"the URL's host or port is malformed. {example}") from None
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"the URL must start with http:// or https://. {example}")
    # Sent on every client's behalf, a URL's password would unlock the server for all of them.
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "the URL cannot hold a user, a password or a query. Give the server's key as "
            "upstream_api_key, or in CHATSHIM_UPSTREAM_API_KEY with a bare URL."
        )
    if not _HOST.fullmatch(parts.hostname or "") or port == 0 or re.search(r"\s|://", parts.path):
        raise ValueError(f"this is not the URL of one server. {example} Replicas go in a list.")
    return f"{parts.scheme}://{parts.netloc.lower()}{_API_SUFFIX.sub('', parts.path)}"


def _distinct(urls: list[str]) -> list[str]:
    for index, url in enumerate(urls):
        if url in urls[:index]:
            raise ValueError(f"{url} is listed twice. Remove one.")
    return urls


def _api_key(key: str) -> str:
    key = key.strip()  # a secret made with `echo` ends in a newline, which no header can carry
    if not key:
        raise ValueError("the key is empty, so it would lock nothing. Give it a value or remove it.")
    if not (key.isascii() and key.isprintable()):
        raise ValueError("a key travels in a header, so it can hold only printable ASCII.")
    if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*|%[A-Z_][A-Z0-9_]*%", key):
        raise ValueError("this looks like an environment variable. Write it as ${NAME}.")
    return key


def _store(place: str) -> str:
    scheme, is_url, rest = place.partition("://")
    if is_url and scheme.lower() in _REDIS_SCHEMES:
        return f"{scheme.lower().replace('valkey', 'redis')}://{rest}"
    if place.lower() == MEMORY:
        return MEMORY
    # A bare word, or a host and port, is far likelier a slip than the name of a file.
    if is_url or not re.search(r"[/\\.]", place) or re.search(r":\d+(/\d+)?$|\0", place):
        raise ValueError("write memory, a path such as ./store.sqlite3, or a URL such as redis://host:6379.")
    return place


def _template(spec: str) -> str:
    if "{{" in spec or "{%" in spec:
        raise ValueError("this is a template's text. Save it in a .jinja file and name that file here.")
    return spec


def _fim_format(text: str) -> str:
    if text.count("{prefix}") != 1 or text.count("{suffix}") != 1:
        raise ValueError("it must hold {prefix} and {suffix}, once each.")
    return text


def _request_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    for name in _NEVER_DEFAULTED:
        if name in fields:
            raise ValueError(f"{name!r} is for each client to send. Remove it.")
    return {name: value for name, value in fields.items() if value is not None}


def _request_overrides(fields: dict[str, Any]) -> dict[str, Any]:
    for name in fields:
        if name in _ONE_API_ONLY:
            raise ValueError(f"{name!r} would not hold on every API. Use {_ONE_API_ONLY[name]}.")
    if not isinstance(fields.get("chat_template_kwargs", {}), dict):
        raise ValueError("'chat_template_kwargs' takes indented `key: value` lines.")
    return fields


def _byte_count(size: object) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except (ValueError, OverflowError):
        raise ValueError(f"{size!r} is not a size. Write it like 1048576 or 64MiB.") from None


def listed(value: object) -> object:
    if isinstance(value, str) and ", " in value:
        raise ValueError("this is read as one value. Write several in brackets: [one, two].")
    return [value] if isinstance(value, str) else value


T = TypeVar("T")
OneOrMore = Annotated[list[T], BeforeValidator(listed, json_schema_input_type=str | list[str])]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Address = Annotated[str, BeforeValidator(str, json_schema_input_type=str | int), AfterValidator(_address)]
Replicas = Annotated[
    OneOrMore[Annotated[str, AfterValidator(_server_url)]], Field(min_length=1), AfterValidator(_distinct)
]
ApiKey = Annotated[str, AfterValidator(_api_key)]
StoreSpec = Annotated[Name, AfterValidator(_store)]
TemplateSpec = Annotated[Name, AfterValidator(_template)]
FimFormat = Annotated[str, AfterValidator(_fim_format)]
RequestDefaults = Annotated[dict[str, Any], AfterValidator(_request_defaults)]
RequestOverrides = Annotated[RequestDefaults, AfterValidator(_request_overrides)]
Bytes = Annotated[int, Field(gt=0), BeforeValidator(_byte_count, json_schema_input_type=int | str)]
