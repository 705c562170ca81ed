"""Keeps a special token that appears in a client's text from reaching the model as that token.

Where chatshim renders, a secret separator goes inside whatever may become a marker, and the prompt is split
at those that end up inside one. Where the server tokenizes, a zero-width space breaks the marker instead.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from threading import Lock
from typing import Any

import msgspec
from cachetools import LRUCache, cached
from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.markers import ZERO_WIDTH_SPACE, Markers, insert, secret_digits
from chatshim.profile import Profile
from chatshim.request import Change, Message, Tool, ToolCall

SEPARATOR = secret_digits()
MAX_MARKERS = 100_000
"""The most in one request's text. Each costs several tokens, and work that other requests would wait for."""

_SPLIT = Change("control-tokens", "Control tokens in the client's text are tokenized as ordinary text.")
_BROKEN = Change("control-tokens", "Control tokens in the client's text were broken by a zero-width space.")
_IMAGE_BROKEN = Change(
    "image-links", "A Markdown image, which the server would fetch, was broken by a zero-width space."
)

_JSON_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"?(\s*:)?', re.DOTALL)
_JSON_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\.", re.DOTALL)


class UserContent(Struct):
    """All that a client puts into a prompt."""

    messages: list[Message]
    tools: list[Tool] = []
    variables: dict[str, Any] = {}
    has_separators: bool = False


def escape_special_tokens(content: UserContent, profile: Profile) -> UserContent:
    """Puts separators into content that chatshim is to render. `pieces` then splits the prompt at them."""
    if profile.config.control_tokens == "parse" or not _may_hold(content, profile.special_tokens):
        return content
    escaped = _Escaper(profile.special_tokens, SEPARATOR, profile).escape(content)
    return replace(escaped, has_separators=escaped != content)


def pieces(
    prompt: str,
    profile: Profile,
    changes: list[Change],
    param: str,
    *,
    has_separators: bool = False,
    has_images: bool = False,
) -> list[str]:
    """Splits a rendered prompt into the pieces that are to be tokenized one by one."""
    takes_pieces = profile.server.takes_ids and not has_images  # A prompt with images is one string.
    parts = profile.special_tokens.split(prompt, SEPARATOR) if has_separators else [prompt]
    if len(parts) > 1:
        _check_allowed(profile, param)
        changes.append(_SPLIT if takes_pieces else _BROKEN)
    if profile.server.hazards and any(map(profile.hazards.occur_in, parts)):
        spared = profile.server.harmless if param == "prompt" else ()
        places = [
            [at for at in profile.hazards.places(part) if not part.startswith(spared, at - 1)]
            for part in parts
        ]
        parts = list(map(_Inserter(ZERO_WIDTH_SPACE).put, parts, places))
        changes += [_IMAGE_BROKEN] if any(places) else []
    return parts if takes_pieces else [ZERO_WIDTH_SPACE.join(parts)]


def break_special_tokens(
    content: UserContent, profile: Profile, changes: list[Change], *, trusted: bool
) -> UserContent:
    """Puts zero-width spaces into the markers in content that the server is to render."""
    if profile.server.hazards and _may_hold(content, profile.hazards):
        content = _Escaper(profile.hazards, ZERO_WIDTH_SPACE, profile).escape(content)
        changes.append(_IMAGE_BROKEN)
    if trusted or profile.config.control_tokens == "parse" or not _may_hold(content, profile.special_tokens):
        return content
    escaped = _Escaper(profile.special_tokens, ZERO_WIDTH_SPACE, profile).escape(content)
    if escaped != content:
        _check_allowed(profile, "messages")
        changes.append(_BROKEN)
    return escaped


def _check_allowed(profile: Profile, param: str) -> None:
    if profile.config.control_tokens == "reject":
        message = "The request's text spells one of the model's control tokens, which its policy refuses."
        raise BadRequest(message, param, "control_token")


def _may_hold(content: UserContent, markers: Markers) -> bool:
    """Whether the content could produce a marker, even if a template runs its turns together."""
    texts = [message.content.strip() for message in content.messages]
    names = []
    for message in content.messages:
        if message.name:
            names.append(message.name)
        if message.tool_call_id:
            names.append(message.tool_call_id)
        for call in message.tool_calls:
            names += (call.id, call.name, call.arguments)
            if "\\" in call.arguments:
                names.append(_parsed(call.arguments))
        if message.reasoning:
            texts.append(message.reasoning)
        if message.parts:
            texts += [str(part.get("text", "")).strip() for part in message.parts]
        if message.extra:
            names.append(_as_json(message.extra))
    if content.variables:
        names.append(_as_json(content.variables))
    return (
        markers.occur_in("".join(texts))
        or (bool(names) and _in_quoted('"'.join(["", *names, ""]), markers))
        or (bool(content.tools) and _in_tools(content.tools, markers))
    )


# Clients send the same tools with every turn. The key is a hash, so that the cache keeps none of their text.
@cached(LRUCache(256), key=lambda tools, markers: (markers, hash(msgspec.json.encode(tools))), lock=Lock())
def _in_tools(tools: list[Tool], markers: Markers) -> bool:
    return _in_quoted(_as_json(tools), markers)


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode().replace('\\"', '"')


def _in_quoted(text: str, markers: Markers) -> bool:
    """Whether the text holds a marker, also if a template turns a quoted name or key into a tag."""
    return markers.occur_in(text) or markers.occur_in(text.replace('"', "><"))


def _parsed(arguments: str) -> str:
    """Returns what a template that parses the arguments may print. Its parser may be more lenient."""
    try:
        return _as_json(msgspec.json.decode(arguments))
    except (ValueError, RecursionError):
        return _JSON_ESCAPE.sub(_unescaped, arguments)


def _unescaped(escape: re.Match[str]) -> str:
    """Returns the one character that a JSON escape stands for."""
    try:
        return msgspec.json.decode(f'"{escape[0]}"', type=str)
    except ValueError:
        return "\ufffd"


class _Inserter:
    """Inserts a separator into texts, at most MAX_MARKERS times in all."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._count = 0

    def put(self, text: str, places: Iterable[int]) -> str:
        places = list(places)
        self._count += len(places)
        if self._count > MAX_MARKERS:
            message = f"The request's text spells more than {MAX_MARKERS} control tokens or other markers."
            raise BadRequest(message, code="request_too_complex")
        return insert(self._separator, text, places)


class _Escaper:
    """Puts a separator into every marker that a client's content could produce."""

    def __init__(self, markers: Markers, separator: str, profile: Profile) -> None:
        self._markers = markers
        self._inserter = _Inserter(separator)
        self._reply_markers = profile.templating.reply.markers if profile.templating else ()

    def escape(self, content: UserContent) -> UserContent:
        tools = [Tool(self._value(tool.function) | {"name": self._name(tool.name)}) for tool in content.tools]
        return UserContent(list(map(self._message, content.messages)), tools, self._value(content.variables))

    def _message(self, message: Message) -> Message:
        spared = self._reply_markers if message.role == "assistant" else ()
        return replace(
            message,
            content=self._text(message.content, spared),
            name=message.name and self._name(message.name),
            reasoning=message.reasoning and self._text(message.reasoning),
            tool_calls=tuple(map(self._call, message.tool_calls)),
            tool_call_id=message.tool_call_id and self._name(message.tool_call_id),
            parts=tuple(
                part | {"text": self._text(str(part["text"]), spared)} if "text" in part else part
                for part in message.parts
            ),
            extra=self._value(message.extra),
        )

    def _text(self, text: str, spared: tuple[str, ...] = ()) -> str:
        """Escapes message text, and any marker that its end begins, since other client text may follow."""
        places = self._markers.places(text) + self._markers.unfinished(text)
        return self._inserter.put(text, (at for at in places if not text.startswith(spared, at - 1)))

    def _name(self, name: str) -> str:
        return self._inserter.put(name, self._in_tag(name))

    def _in_tag(self, name: str) -> list[int]:
        """Returns where to escape a name that may become a tag. Identifiers stay: templates look keys up."""
        return [] if name.isidentifier() else [at - 1 for at in self._markers.places(f"<{name}>")]

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._inserter.put(value, self._markers.places(value))
        if isinstance(value, dict):
            return {self._name(key): self._value(item) for key, item in value.items()}
        return [self._value(item) for item in value] if isinstance(value, list) else value

    def _call(self, call: ToolCall) -> ToolCall:
        """Escapes a call's arguments as raw text and as parsed JSON, since a template may print either."""
        places = self._markers.places(call.arguments)
        for string in _JSON_STRING.finditer(call.arguments):
            places += [string.start(1) + at for at in self._in_json(string[1], is_key=bool(string[2]))]
        return ToolCall(
            self._name(call.id), self._name(call.name), self._inserter.put(call.arguments, places)
        )

    def _in_json(self, escaped: str, *, is_key: bool) -> list[int]:
        text = _JSON_ESCAPE.sub(_unescaped, escaped)
        places = self._in_tag(text) if is_key else self._markers.places(text)
        # Where each escape stands in the text, and how much longer the escapes up to it are.
        starts, excess = [], [0]
        for escape in _JSON_ESCAPE.finditer(escaped) if places else ():
            starts.append(escape.start() - excess[-1])
            excess.append(excess[-1] + len(escape[0]) - 1)
        return [at + excess[bisect_left(starts, at)] for at in places]
