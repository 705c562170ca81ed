"""Text stays text: a control token that a client spells never reaches the model as one.

Where chatshim renders, a secret joint goes inside whatever may become a marker, and the prompt is cut at
the joints that end up inside one. Where the server tokenizes, a zero-width space breaks the marker instead.
"""

import re
import secrets
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import BadRequest
from chatshim.markers import Markers, insert
from chatshim.profile import Profile
from chatshim.request import Change, Message, Tool, ToolCall

# Digits pass unchanged through any filter of a template.
JOINT = str(10**23 + secrets.randbelow(9 * 10**23))
BREAK = "\u200b"
MAX_MARKERS = 100_000
"""In one request's text. Each costs several tokens, and work that other requests would wait for."""

_CUT = Change("control-tokens", "Control tokens in the client's text are tokenized as ordinary text.")
_BROKEN = Change("control-tokens", "Control tokens in the client's text were broken by a zero-width space.")
_DISARMED = Change(
    "image-links", "A Markdown image, which the server would fetch, was broken by a zero-width space."
)

_JSON_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"?(\s*:)?', re.DOTALL)
_JSON_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\.", re.DOTALL)

_CACHED_LISTS = 256

_encode = msgspec.json.Encoder().encode
_clean_tools: set[tuple[Markers, int]] = set()


class UserContent(Struct):
    """All that a client puts into a prompt."""

    messages: list[Message]
    tools: list[Tool] = []
    variables: dict[str, Any] = {}
    has_joints: bool = False


def escape_special_tokens(words: UserContent, profile: Profile) -> UserContent:
    """The words for chatshim to render, and then to hand to `pieces`."""
    if profile.config.control_tokens == "parse" or not _may_spell(words, profile.special_tokens):
        return words
    guarded = _Guard(profile.special_tokens, JOINT, profile).words(words)
    return replace(guarded, has_joints=guarded != words)


def pieces(
    prompt: str, profile: Profile, changes: list[Change], param: str, *, has_joints: bool = False
) -> list[str]:
    """A finished prompt, as the pieces that are to be tokenized one by one."""
    parts = profile.special_tokens.split(prompt, JOINT) if has_joints else [prompt]
    if len(parts) > 1:
        _check_allowed(profile, param)
        changes.append(_CUT if profile.server.takes_ids else _BROKEN)
    if profile.server.hazards and any(map(profile.hazards.occur_in, parts)):
        spared = profile.server.harmless if param == "prompt" else ()
        places = [
            [at for at in profile.hazards.places(part) if not part.startswith(spared, at - 1)]
            for part in parts
        ]
        parts = list(map(_Joints(BREAK).put, parts, places))
        changes += [_DISARMED] if any(places) else []
    return parts if profile.server.takes_ids else [BREAK.join(parts)]


def break_special_tokens(
    words: UserContent, profile: Profile, changes: list[Change], *, trusted: bool
) -> UserContent:
    """The words for the server to render."""
    if profile.server.hazards and _may_spell(words, profile.hazards):
        words = _Guard(profile.hazards, BREAK, profile).words(words)
        changes.append(_DISARMED)
    if trusted or profile.config.control_tokens == "parse" or not _may_spell(words, profile.special_tokens):
        return words
    guarded = _Guard(profile.special_tokens, BREAK, profile).words(words)
    if guarded != words:
        _check_allowed(profile, "messages")
        changes.append(_BROKEN)
    return guarded


def _check_allowed(profile: Profile, param: str) -> None:
    if profile.config.control_tokens == "reject":
        message = "The request's text spells one of the model's control tokens, which its policy refuses."
        raise BadRequest(message, param, "control_token")


def _may_spell(words: UserContent, markers: Markers) -> bool:
    """The one scan that clean text pays for. Turns are run together, as a template may do."""
    texts = [message.content.strip() for message in words.messages]
    names = []
    for message in words.messages:
        if message.name:
            names.append(message.name)
        if message.tool_call_id:
            names.append(message.tool_call_id)
        if message.tool_calls:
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
    if words.variables:
        names.append(_as_json(words.variables))
    return (
        markers.occur_in("".join(texts))
        or (bool(names) and _in_quoted('"'.join(["", *names, ""]), markers))
        or (bool(words.tools) and _in_tools(words.tools, markers))
    )


def _in_tools(tools: list[Tool], markers: Markers) -> bool:
    """Clients send the same tools with every turn."""
    key = markers, hash(_encode(tools))
    if key in _clean_tools:
        return False
    if _in_quoted(_as_json(tools), markers):
        return True
    if len(_clean_tools) >= _CACHED_LISTS:
        _clean_tools.clear()
    _clean_tools.add(key)
    return False


def _as_json(value: object) -> str:
    return _encode(value).decode().replace('\\"', '"')


def _in_quoted(text: str, markers: Markers) -> bool:
    """A template may make a tag of a name or a key."""
    return markers.occur_in(text) or markers.occur_in(text.replace('"', "><"))


def _parsed(arguments: str) -> str:
    """What a template that parses the arguments may print. Its parser may be more lenient than ours."""
    try:
        return _as_json(msgspec.json.decode(arguments))
    except (ValueError, RecursionError):
        return _JSON_ESCAPE.sub(_unescaped, arguments)


def _unescaped(escape: re.Match[str]) -> str:
    """The one character that an escape stands for."""
    try:
        return msgspec.json.decode(f'"{escape[0]}"', type=str)
    except ValueError:
        return "\ufffd"


class _Joints:
    def __init__(self, joint: str) -> None:
        self._joint = joint
        self._count = 0

    def put(self, text: str, places: Iterable[int]) -> str:
        places = list(places)
        self._count += len(places)
        if self._count > MAX_MARKERS:
            message = f"The request's text spells more than {MAX_MARKERS} control tokens or other markers."
            raise BadRequest(message, code="request_too_complex")
        return insert(self._joint, text, places)


class _Guard:
    """Puts a joint into every marker that a client's words could give rise to."""

    def __init__(self, markers: Markers, joint: str, profile: Profile) -> None:
        self._markers = markers
        self._joints = _Joints(joint)
        self._reply_markers = profile.templating.reply.markers if profile.templating else ()

    def words(self, words: UserContent) -> UserContent:
        tools = [Tool(self._value(tool.function) | {"name": self._name(tool.name)}) for tool in words.tools]
        return UserContent(
            [self._message(one) for one in words.messages], tools, self._value(words.variables)
        )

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
        """Running text, which a template may put right before other text of the client's."""
        places = self._markers.places(text) + self._markers.unfinished(text)
        return self._joints.put(text, (at for at in places if not text.startswith(spared, at - 1)))

    def _name(self, name: str) -> str:
        return self._joints.put(name, self._in_tag(name))

    def _in_tag(self, name: str) -> list[int]:
        """Plain words are left alone, since templates look keys up."""
        return [] if name.isidentifier() else [at - 1 for at in self._markers.places(f"<{name}>")]

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._joints.put(value, self._markers.places(value))
        if isinstance(value, dict):
            return {self._name(key): self._value(item) for key, item in value.items()}
        return [self._value(item) for item in value] if isinstance(value, list) else value

    def _call(self, call: ToolCall) -> ToolCall:
        """A template prints arguments as they stand or parsed, so both readings are guarded, in place."""
        places = self._markers.places(call.arguments)
        for string in _JSON_STRING.finditer(call.arguments):
            places += [string.start(1) + at for at in self._in_json(string[1], is_key=bool(string[2]))]
        return ToolCall(self._name(call.id), self._name(call.name), self._joints.put(call.arguments, places))

    def _in_json(self, escaped: str, *, is_key: bool) -> list[int]:
        text = _JSON_ESCAPE.sub(_unescaped, escaped)
        places = self._in_tag(text) if is_key else self._markers.places(text)
        # Where each escape stands in the text, and how much longer the escapes up to it are.
        starts, excess = [], [0]
        for escape in _JSON_ESCAPE.finditer(escaped) if places else ():
            starts.append(escape.start() - excess[-1])
            excess.append(excess[-1] + len(escape[0]) - 1)
        return [at + excess[bisect_left(starts, at)] for at in places]
