"""Merges YAML files into one tree of settings, and remembers where each was set."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from chatshim.errors import ConfigError

Key = tuple[str | int, ...]
"""The path from the top of the tree to a setting."""
Entries = dict[str, tuple[yaml.Node, yaml.Node]]

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_SETTINGS = 50_000
MAX_DEPTH = 64

_FREE_FORM = {("template_vars",), ("defaults",), ("overrides",)}
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?")
_WORD = re.compile(r"[A-Za-z_][\w-]*")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_SYNTAX_ADVICE = (
    "Use plain spaces, not tabs or no-break spaces, and quote a value that holds any of *{}[]:#@%`"
)


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


class YamlTree:
    """Keeps scalars as text until the schema types them, so a model `3.10` or a key `0123` stays intact.

    Only in a model's free-form mappings, which have no schema, does a value's text decide its type.
    """

    def __init__(self) -> None:
        self.tree: dict[str, Any] = {}
        self._places: dict[Key, Place] = {}
        self._visits = 0

    def add(self, file: Path) -> None:
        for document in _documents(file):
            if isinstance(document, yaml.MappingNode):
                self._merge(self.tree, document, (), file)
            elif not _is_null(document):
                raise _error_at(file, document, (), "expected `key: value` lines, such as `models:`.")

    def place(self, key: Key) -> Place | None:
        """Returns where `key` was set, or else where its nearest parent was."""
        while key and key not in self._places:
            key = key[:-1]
        return self._places.get(key)

    def _merge(self, into: dict[str, Any], mapping: yaml.MappingNode, parent: Key, file: Path) -> None:
        for name, (name_node, node) in self._entries(mapping, parent, file).items():
            key = (*parent, name)
            if isinstance(node, yaml.MappingNode) and isinstance(into.get(name), dict):
                self._merge(into[name], node, key, file)
            elif into.get(name) is None:
                self._places[key] = Place(file, name_node.start_mark.line + 1)
                into[name] = self._value(node, key, file)
            elif not _is_null(node):
                raise _error_at(file, name_node, key, f"already set at {self._places[key]}. Remove one.")

    def _entries(self, mapping: yaml.Node, parent: Key, file: Path, depth: int = 0) -> Entries:
        """Returns a mapping's own entries, then those that `<<` merges in and that it does not set itself."""
        if not isinstance(mapping, yaml.MappingNode):
            raise _error_at(file, mapping, parent, "`<<` must refer to a mapping.")
        self._visit(mapping, parent, file, depth)
        entries: Entries = {}
        bases: list[yaml.Node] = []
        for name_node, node in mapping.value:
            if name_node.tag == "tag:yaml.org,2002:merge":
                bases += node.value if isinstance(node, yaml.SequenceNode) else [node]
                continue
            name = _text(name_node, parent, file).strip(" ")
            # YAML reads {top_p:0.9} as one key with no value, and {top_p: 0,9} as two keys.
            if mapping.flow_style and node.value == "" and _is_null(node) and not _WORD.fullmatch(name):
                advice = "Put a space after each colon, and quotes round a value that holds a comma."
                raise _error_at(file, name_node, parent, f"an entry inside {{ }} has no value. {advice}")
            if name in entries:
                first = Place(file, entries[name][0].start_mark.line + 1)
                raise _error_at(file, name_node, (*parent, name), f"already set at {first}. Remove one.")
            entries[name] = name_node, node
        for base in bases:
            for name, entry in self._entries(base, parent, file, depth + 1).items():
                entries.setdefault(name, entry)
        return entries

    def _visit(self, node: yaml.Node, key: Key, file: Path, depth: int) -> None:
        """Enforces the limits on depth and size, since anchors let a short file describe an endless tree."""
        self._visits += 1
        if depth > MAX_DEPTH or self._visits > MAX_SETTINGS:
            raise _error_at(file, node, key[:3], "too deep or too large. Does an anchor refer to itself?")

    def _value(self, node: yaml.Node, key: Key, file: Path) -> Any:
        self._visit(node, key, file, len(key))
        self._places.setdefault(key, Place(file, node.start_mark.line + 1))
        if _is_null(node):
            return None
        if isinstance(node, yaml.MappingNode):
            mapping: dict[str, Any] = {}
            self._merge(mapping, node, key, file)
            return mapping
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*key, index), file) for index, item in enumerate(node.value)]
        text = _text(node, key, file)
        # Inside [ ] and { }, YAML makes people quote a variable, so there quotes do not mean text.
        if isinstance(node, yaml.ScalarNode) and node.style and not _VARIABLE.fullmatch(node.value):
            return text
        return _typed(text) if key[2:3] in _FREE_FORM else text


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _documents(file: Path) -> list[yaml.Node]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{file}: over {MAX_FILE_BYTES >> 20} MiB. Is this the config file?")
        return list(yaml.compose_all(content, yaml.CSafeLoader))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}. Name a YAML file, or a folder of them.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{file}: {error.reason} at byte {error.position}. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{file}:{mark.line + 1}:{mark.column + 1}" if mark else file
        raise ConfigError(f"{where}: not valid YAML: {error.problem}. {_SYNTAX_ADVICE}") from None


def _text(node: yaml.Node, key: Key, file: Path) -> str:
    """Returns a scalar with its variables expanded. That follows parsing, so their values are never YAML."""

    def read(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if match[0] == "$${":
            return "${"
        if name is None:
            raise _error_at(file, node, key, "write ${NAME} or ${NAME:-default}, or $${ for a literal ${.")
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise _error_at(file, node, key, f"the environment variable {name} is not set. Export it first.")
        return os.environ[name]

    if not isinstance(node, yaml.ScalarNode):
        raise _error_at(file, node, key, "a value that starts with { or [ needs quotes round it.")
    if node.tag.startswith("!"):
        raise _error_at(
            file, node, key, "YAML tags are not read. Put quotes round a value that starts with !."
        )
    if not node.style and node.value.startswith(("“", "”", "‘", "’", "„")):
        raise _error_at(file, node, key, "these quotes are typographic. Use straight ones.")
    return _VARIABLE.sub(read, node.value)


def _typed(text: str) -> object:
    """Converts text to JSON's types only: a date, `12:30` or `007` stays text, and `1e-3` is a number."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)


def _error_at(file: Path, node: yaml.Node, key: Key, message: str) -> ConfigError:
    place = Place(file, node.start_mark.line + 1)
    return ConfigError(f"{place}: {dotted(key)}: {message}" if key else f"{place}: {message}")
