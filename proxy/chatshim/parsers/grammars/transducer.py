"""Turns the grammar of a JSON object into the grammar of the same arguments in another notation.

A small transducer is run over the grammar instead of over a text. So whatever the schema compiler
enforces holds in every notation, and no schema keyword is read twice.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal as Is
from typing import NamedTuple

from chatshim.grammar.ir import charset
from chatshim.grammar.ir.graph import children
from chatshim.grammar.ir.nodes import (
    EMPTY,
    NOTHING,
    Chars,
    Choice,
    Literal,
    Node,
    Repeat,
    Rule,
    Sequence,
    choice,
    none_of,
    repeat,
    sequence,
)
from chatshim.grammar.json_schema.punctuation import ARRAY, OBJECT, SPACE
from chatshim.grammar.json_schema.strings import STRING
from chatshim.parsers.calls.values import NOT_IN_KEYS, PYTHON_CONSTANTS
from chatshim.parsers.grammars.raw_text import raw_text
from chatshim.parsers.syntax import Code, Tags, fill, words

_TOKEN = re.compile("true|false|null|.", re.DOTALL)
_UNESCAPED = {'"': '"', "\\": "\\", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_ANY_CHARACTER = next(part.item for part in children(STRING.body) if isinstance(part, Repeat))
_EAGER_DEPTH = 16
"""Rules nested deeper than this wait in a queue, since their chains can be longer than Python's stack."""


@dataclass(frozen=True)
class _Punctuation:
    """What stands for JSON's punctuation at one level of nesting. The defaults are JSON's own."""

    braces: tuple[str, str] = ("{", "}")
    key: tuple[str, str] = ('"', '"')
    colon: str = ":"
    comma: str = ","
    string: tuple[str, str] = ('"', '"')
    before_other: str = ""
    after_value: str = ""
    raw_until: tuple[str, ...] = ()
    """Where strings have no escapes: the marker that closes one, and others that would end it."""
    spaced: bool = True
    python: bool = False


class _State(NamedTuple):
    """A place in a JSON text: the brackets that are open, and what is being written."""

    brackets: str
    at: Is["before key", "key start", "key", "before value", "string", "after"]
    escaped: bool = False


_Use = tuple[Rule, _State]
"""A rule, and the state in which it is entered."""
_Translations = dict[_State, Node]
"""The translations of a node, by the state that each ends in."""


class NotationTransducer:
    """Translates grammars into one notation. The rules that several schemas share are translated once."""

    def __init__(self, notation: Tags | Code | None, *, bare_keys: bool) -> None:
        self._outer, self._inner = _punctuation(notation, bare_keys)
        self._rules: dict[_Use, dict[_State, Rule]] = {}
        self._users: dict[_Use, dict[_Use, None]] = defaultdict(dict)
        self._queue: dict[_Use, None] = {}
        self._path: list[_Use] = []
        self._known: dict[tuple[Node, _State], _Translations] = {}

    def arguments(self, root: Node) -> Node:
        """Returns a grammar for the objects among the JSON values of `root`, in the notation."""
        start = (Rule("arguments", root), _State("", "before value"))
        self._rules[start] = {}
        self._queue[start] = None
        while self._queue:
            self._translate_rule(*self._queue.popitem()[0])
        return choice(*self._rules[start].values())

    def _translate_rule(self, rule: Rule, state: _State) -> None:
        """Translates a rule's body. If it can end in a new state, the rules that use it are done again."""
        self._path.append((rule, state))
        outer_known, self._known = self._known, {}
        copies = self._rules[rule, state]
        # The looser versions of free-form values are not JSON, so they cannot be translated.
        looser = self._translate(rule.looser, state) if rule.looser and rule not in (OBJECT, ARRAY) else {}
        for end, body in self._translate(rule.body, state).items():
            if end not in copies:
                copies[end] = Rule(rule.name, is_compact=rule.is_compact)
                self._queue.update(self._users[rule, state])
            copies[end].body, copies[end].looser = body, looser.get(end)
        self._known = outer_known
        self._path.pop()

    def _translate(self, node: Node, state: _State) -> _Translations:
        if (node, state) not in self._known:
            self._known[node, state] = self._dispatch(node, state)
        return self._known[node, state]

    def _dispatch(self, node: Node, state: _State) -> _Translations:
        if isinstance(node, Literal):
            return self._tokens(_TOKEN.findall(node.text), state)
        if isinstance(node, Chars):
            return self._chars(node, state)
        if isinstance(node, Choice):
            return _merged([self._translate(option, state) for option in node.options])
        if isinstance(node, Sequence):
            return self._sequence(node.items, state)
        return self._repeat(node, state) if isinstance(node, Repeat) else self._rule(node, state)

    def _rule(self, rule: Rule, state: _State) -> _Translations:
        if rule is SPACE:
            return {state: rule if self._level(state.brackets).spaced else EMPTY}
        # A rule closes the brackets that it opens, so only the innermost of those around it matters.
        brackets = state.brackets
        use = (rule, state._replace(brackets=brackets[:1] + brackets[1:][-1:]))
        if use not in self._rules:
            self._rules[use] = {}
            if len(self._path) < _EAGER_DEPTH:
                self._translate_rule(*use)
            else:
                self._queue[use] = None
        self._users[use][self._path[-1]] = None
        return {end._replace(brackets=brackets): copy for end, copy in self._rules[use].items()}

    def _sequence(self, items: tuple[Node, ...], state: _State) -> _Translations:
        runs: dict[_State, list[Node]] = {state: []}
        for item in items:
            steps = [
                (run, end, node)
                for at, run in runs.items()
                for end, node in self._translate(item, at).items()
            ]
            if len(steps) == 1:
                ((run, end, node),) = steps
                run.append(node)
                runs = {end: run}
            else:
                merged = _merged([{end: sequence(*run, node)} for run, end, node in steps])
                runs = {end: [node] for end, node in merged.items()}
        return {end: sequence(*run) for end, run in runs.items()}

    def _repeat(self, node: Repeat, state: _State) -> _Translations:
        markers = self._level(state.brackets).raw_until
        if markers and state.at == "string" and node.item is _ANY_CHARACTER:
            return {state: raw_text(markers, node.low, node.high)}
        once = self._translate(node.item, state)
        if set(once) == {state}:
            return {state: repeat(once[state], node.low, node.high)}
        rest = repeat(node.item, max(node.low - 1, 0), node.high and node.high - 1)
        return _merged([self._sequence((node.item, rest), state), {} if node.low else {state: EMPTY}])

    def _chars(self, node: Chars, state: _State) -> _Translations:
        ranges = charset.members(node)
        if state.at in ("key start", "key") and not state.escaped:
            if self._level(state.brackets).key[1] != '"':
                allowed = none_of(NOT_IN_KEYS + ">" + (" " if state.at == "key start" else ""))
                ranges = charset.overlap(ranges, charset.members(allowed))
            return {state._replace(at="key"): Chars(ranges)} if ranges else {}
        if state.at == "string" and not state.escaped:
            return {state: node}
        letters = [chr(point) for low, high in ranges for point in range(low, high + 1)]
        options = [self._tokens([letter], state) for letter in letters]
        by_state = _merged(options)
        unchanged = all(
            Literal(letter) in option.values() for letter, option in zip(letters, options, strict=True)
        )
        return dict.fromkeys(by_state, node) if unchanged and len(by_state) == 1 else by_state

    def _tokens(self, tokens: list[str], state: _State) -> _Translations:
        written = []
        for token in tokens:
            quoted = state.at in ("key start", "key", "string")
            text, state = (self._quoted if quoted else self._structure)(token, state)
            if text is NOTHING:
                return {}
            written.append(text)
        return {state: sequence(*written)}

    def _quoted(self, token: str, state: _State) -> tuple[Node | str, _State]:
        level = self._level(state.brackets)
        is_key = state.at != "string"
        raw = level.key[1] != '"' if is_key else bool(level.raw_until)
        inside = _State(state.brackets, "key" if is_key else "string")
        if state.escaped and raw:
            if is_key or token[0] not in _UNESCAPED:
                return NOTHING, inside
            return _UNESCAPED[token[0]] + token[1:], inside
        if token == "\\" and not state.escaped:
            return "" if raw else token, inside._replace(escaped=True)
        if token != '"' or state.escaped:
            return token, inside
        if not is_key:
            return level.string[1], state._replace(at="after")
        return NOTHING if raw and state.at == "key start" else level.key[1], state._replace(at="after")

    def _structure(self, token: str, state: _State) -> tuple[Node | str, _State]:
        brackets, at = state.brackets, state.at
        level = self._level(brackets)
        before = level.before_other if at == "before value" else ""
        after = level.after_value if at == "after" else ""
        if not brackets and token != "{":
            return NOTHING, state
        if token == "{":
            inner = brackets + token
            return (before if brackets else "") + self._level(inner).braces[0], _State(inner, "before key")
        if token == "[":
            return before + token, _State(brackets + token, "before value")
        if token in ("}", "]"):
            return after + (level.braces[1] if token == "}" else token), _State(brackets[:-1], "after")
        if token == ",":
            is_object = brackets[-1] == "{"
            return after + level.comma, _State(brackets, "before key" if is_object else "before value")
        if token == ":":
            return level.colon, _State(brackets, "before value")
        if token == '"' and at == "before key":
            return level.key[0], _State(brackets, "key start")
        if token == '"':
            return level.string[0], _State(brackets, "string")
        if token.isspace():
            return token if level.spaced else "", state
        python = PYTHON_CONSTANTS.get(token) if level.python else None
        return sequence(before, choice(python, token) if python else token), _State(brackets, "after")

    def _level(self, brackets: str) -> _Punctuation:
        return self._inner if len(brackets) > 1 else self._outer


def _punctuation(notation: Tags | Code | None, bare_keys: bool) -> tuple[_Punctuation, _Punctuation]:
    """Returns the punctuation of the arguments themselves, and that of the values nested in them."""
    if notation is None:
        return _Punctuation(), _Punctuation()
    if isinstance(notation, Tags):
        opener, middle, closer = notation.parts
        tags = _Punctuation(
            braces=("", ""),
            key=(opener, ""),
            colon="",
            comma="",
            string=(fill(middle, is_string="true"), ""),
            before_other=fill(middle, is_string="false"),
            after_value=closer,
            raw_until=(notation.closer, "\n" + words(opener)[0]),
            spaced=False,
        )
        return tags, _Punctuation()
    key = ("", "") if bare_keys else ('"', '"')
    code = _Punctuation(key=key, colon=notation.assign, comma=notation.comma, spaced=False)
    if quote := notation.quote:
        inner = code = replace(code, string=(quote, quote), raw_until=(quote,))
    else:
        inner, code = _Punctuation(python=True), replace(code, python=True)
    return replace(code, braces=(notation.brackets[0], notation.brackets[1])), inner


def _merged(options: list[_Translations]) -> _Translations:
    by_end = defaultdict(list)
    for by_state in options:
        for end, node in by_state.items():
            by_end[end].append(node)
    return {end: choice(*nodes) for end, nodes in by_end.items()}
