"""Finds the mistakes in a config that its schema cannot see, with the code that will use each setting.

Left to the first probe or request, they would let a reload replace a config that works. Each import is made
only for a model that needs it, which keeps a supervisor small.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from chatshim.config import Config, ConfigIssue, ModelConfig, suggestion
from chatshim.errors import BadRequest, ConfigError


def validate_config(config: Config, watch: Callable[[Path], None]) -> Iterator[ConfigIssue]:
    """Yields the config's mistakes. `watch` is called with each file that the result depends on."""
    yield from _unusable_store(config.store)
    for name, model in config.models.items():
        for key, message in (
            *_unknown_formats(model),
            *_bad_fields("defaults", model.defaults),
            *_bad_fields("overrides", model.overrides),
            *_read_template(model, watch),
        ):
            yield ConfigIssue(("models", name, *key), message)


def _unusable_store(store: str | None) -> Iterator[ConfigIssue]:
    if not store or "://" not in store:
        return
    try:
        from chatshim.store.redis import RedisDatabase

        RedisDatabase(store).close()
    except ImportError:
        message = "Redis needs its client. In chatshim's folder, run: pip install '.[redis]'"
        yield ConfigIssue(("store",), message)
    except (TypeError, ValueError):
        yield ConfigIssue(("store",), "the URL is malformed. Write it like redis://:PASSWORD@host:6379/0.")


def _unknown_formats(model: ModelConfig) -> Iterator[ConfigIssue]:
    if model.tool_format == model.reasoning_format == "auto":
        return
    from chatshim.parsers import REASONING_FORMATS, TOOL_FORMATS

    for key, name, choices in (
        ("tool_format", model.tool_format, ["auto", *TOOL_FORMATS]),
        ("reasoning_format", model.reasoning_format, ["auto", *REASONING_FORMATS]),
    ):
        if name not in choices:
            yield ConfigIssue((key,), f"{name!r} is not a choice. {suggestion(name, choices)}")


def _bad_fields(section: str, fields: dict[str, Any]) -> Iterator[ConfigIssue]:
    if not fields:
        return
    from chatshim.api.completions import DEFAULT_MAX_TOKENS
    from chatshim.api.fields import SharedFields, read_fields

    for name, value in fields.items():
        try:
            read_fields({}, SharedFields, {name: value}, DEFAULT_MAX_TOKENS)
        except BadRequest as error:
            yield ConfigIssue((section, name), f"a request with {value!r} is refused. {error.message}")
        if name not in SharedFields.__struct_fields__:
            from chatshim.runtime.field_slips import intended_field

            if intended := intended_field(name):
                yield ConfigIssue((section, name), f"unknown request field. Did you mean {intended!r}?")


def _read_template(model: ModelConfig, watch: Callable[[Path], None]) -> Iterator[ConfigIssue]:
    if model.template == "auto":
        return
    from chatshim.templates import Template, check_renders, load_template

    watch(Path(model.template))  # This comes first, so that a fix to a missing or broken file is noticed.
    try:
        files = load_template(model.template)
        for path in files.paths:
            watch(path)
        # The model's own tokens are not known until its server answers.
        template = Template(
            files.source,
            name=files.name,
            bos_token=model.bos_token or files.bos_token or "<s>",
            eos_token=model.eos_token or files.eos_token or "</s>",
            variants=files.variants,
            special_tokens=files.special_tokens,
        )
        check_renders(template, model.template_vars)
    except ConfigError as error:
        yield ConfigIssue(("template",), str(error))
    else:
        model.keep_template_files(files)
