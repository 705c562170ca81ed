"""Reads a template from wherever the operator keeps it. Everything here blocks."""

import json
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from chatshim.errors import TEMPLATE_HINT, ConfigError
from chatshim.templates.gguf_metadata import chat_templates, named_token, read_metadata
from chatshim.templates.hub import fetch_files

BUILT_IN = ("chatml", "llama-2", "llama-3", "mistral", "gemma", "zephyr", "vicuna", "alpaca")
MAX_FILE_BYTES = 16 * 1024 * 1024

_DEFAULT = "default"
_JINJA_FILE = "chat_template.jinja"
_VARIANTS_FOLDER = "additional_chat_templates"
_TOKENIZER_CONFIG = "tokenizer_config.json"
# A later file overrides an earlier one.
_JSON_FILES = ("special_tokens_map.json", "chat_template.json", _TOKENIZER_CONFIG)
_GGUF_TOKENS = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}


class TemplateFiles(Struct, frozen=True):
    """A template's text, and the special tokens that were stored with it."""

    source: str
    name: str
    variants: Mapping[str, str] = {}
    bos_token: str | None = None
    eos_token: str | None = None
    special_tokens: Mapping[str, str] = {}
    """The other special tokens, such as `pad_token`."""
    paths: tuple[Path, ...] = ()
    """The operator's files that were read."""


class NoTemplate(ConfigError):
    """The model was found but has no chat template, as is usual for a base model."""

    def __init__(self, found: TemplateFiles) -> None:
        super().__init__(
            f"{found.name} has no chat template; set `template` to a file or to one of {', '.join(BUILT_IN)}",
            hint=TEMPLATE_HINT,
        )
        self.bos_token = found.bos_token
        self.eos_token = found.eos_token


def load_template(spec: str) -> TemplateFiles:
    """Loads a built-in name, `hf:ORG/REPO[@REVISION]`, or the path of a file or a model's folder."""
    if spec in BUILT_IN:
        return TemplateFiles((files(__package__) / "built_in" / f"{spec}.jinja").read_text("utf-8"), spec)
    if spec.startswith("hf:"):
        folder = fetch_files(spec, (_JINJA_FILE, *_JSON_FILES, f"{_VARIANTS_FOLDER}/*.jinja"))
        found = replace(_from_folder(folder, spec), paths=())
    else:
        found = _from_path(Path(os.path.expanduser(spec)), spec)  # noqa: PTH111 - Path's raises for ~nobody
    if not found.source.strip():
        raise NoTemplate(found)
    return found


def _from_path(path: Path, name: str) -> TemplateFiles:
    try:
        if path.is_dir():
            return _from_folder(path, name)
        if not path.is_file():
            raise ConfigError(
                f"template {name} is not a file, a folder, hf:ORG/REPO or one of {', '.join(BUILT_IN)}"
            )
        if path.suffix.lower() == ".gguf":
            return _from_gguf(path, name)
        if path.name == _TOKENIZER_CONFIG:
            # transformers now saves the template beside this file, not in it.
            found = _assemble(name, _read_json(path), [path])
            return found if found.source else _from_folder(path.parent, name)
        if path.suffix.lower() == ".json":
            return _assemble(name, _read_json(path), [path])
        return _assemble(name, {"chat_template": _read_text(path)}, [path])
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _from_folder(folder: Path, name: str) -> TemplateFiles:
    paths = [folder / file for file in _JSON_FILES if (folder / file).is_file()]
    config = {key: value for path in paths for key, value in _read_json(path).items() if value is not None}
    jinja = {path.stem: path for path in sorted((folder / _VARIANTS_FOLDER).glob("*.jinja"))}
    if (folder / _JINJA_FILE).is_file():
        jinja[_DEFAULT] = folder / _JINJA_FILE
    if jinja:
        config["chat_template"] = {variant: _read_text(path) for variant, path in jinja.items()}
    return _assemble(name, config, [*paths, *jinja.values()])


def _from_gguf(path: Path, name: str) -> TemplateFiles:
    metadata = read_metadata(path)
    tokens = {token: named_token(metadata, role) for role, token in _GGUF_TOKENS.items()}
    return _assemble(name, {**tokens, "chat_template": chat_templates(metadata)}, [path])


def _assemble(name: str, config: dict[str, Any], paths: list[Path]) -> TemplateFiles:
    """Reads the templates and special tokens from a mapping in the form of tokenizer_config.json."""
    variants = _named_templates(name, config.get("chat_template") or {})
    if variants and _DEFAULT not in variants:
        raise ConfigError(f"{name} has no default chat template, only {', '.join(variants)}")
    source = variants.pop(_DEFAULT, "")
    extra = config.get("extra_special_tokens")
    tokens = {}
    for key, value in {**(extra if isinstance(extra, dict) else {}), **config}.items():
        token = value.get("content") if isinstance(value, dict) else value
        if key.endswith("_token") and isinstance(token, str):
            tokens[key] = token
    bos, eos = tokens.pop("bos_token", None), tokens.pop("eos_token", None)
    return TemplateFiles(source, name, variants, bos, eos, tokens, tuple(paths))


def _named_templates(name: str, stored: Any) -> dict[str, str]:
    if isinstance(stored, list) and all(isinstance(entry, dict) for entry in stored):
        stored = {str(entry.get("name")): entry.get("template") for entry in stored}
    named = stored if isinstance(stored, dict) else {_DEFAULT: stored}
    if not all(isinstance(source, str) for source in named.values()):
        raise ConfigError(f"chat_template in {name} must be a string or a list of named templates")
    return named


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(
            f"{path} is over {MAX_FILE_BYTES >> 20} MiB, so it is no template; "
            "name the model's folder, or a .gguf file"
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = None
    # UTF-16 with no byte order mark decodes, with a NUL beside every letter.
    if text is None or "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text (is it UTF-16 or Latin-1?); save it as UTF-8")
    return text


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold a JSON object")
    return content
