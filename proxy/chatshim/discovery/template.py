"""Chooses a model's template, without ever changing the format that its server's operator chose."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from chatshim.backends.base import Backend
from chatshim.concurrency.detached import run_detached
from chatshim.config import ModelConfig
from chatshim.discovery.server_variables import find_server_variables
from chatshim.errors import ConfigError
from chatshim.parsers import detect_format
from chatshim.profile import Templating
from chatshim.templates import ChatFormat, NoTemplate, Template, TemplateFiles, load_template

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMON_EOS_TOKENS = ("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>")
_RENDERS_DIFFERENTLY = (
    "The server renders its own template differently from chatshim. If it was started with "
    "template variables, repeat them in template_vars, or use chats_as: chat."
)


@dataclass(frozen=True)
class TemplateChoice:
    """The template with which chatshim renders a model's chats, or the reason why there is none."""

    bos: str | None
    eos: str | None
    templating: Templating | None = None
    why_none: str = ""
    warnings: tuple[str, ...] = ()


async def choose_template(backend: Backend, config: ModelConfig) -> TemplateChoice:
    model_info = backend.model_info
    if reason := model_info.no_rendering:
        if config.template != "auto" and config.chats_as != "chat":
            raise ConfigError(f"template is set, but the server cannot take a rendered chat: {reason}")
        return TemplateChoice(model_info.bos, config.eos_token or model_info.eos, why_none=reason)
    own = await _configured_or_shown(backend, config)
    hub, reason = None, "the server does not show its template"
    if own is None or not (config.eos_token or model_info.eos or own.eos_token):
        try:
            hub = await _from_hub(model_info.hub_id)
        except ConfigError as error:
            reason = f"{reason}, and {error}"

    known = [files for files in (own, hub) if files]
    bos = _first([config.bos_token, model_info.bos, *(files.bos_token for files in known)])
    eos = _first([config.eos_token, model_info.eos, *(files.eos_token for files in known)])
    eos = eos or _first(end for end in _COMMON_EOS_TOKENS if end in model_info.special_tokens)
    if not known or not known[0].source:
        return TemplateChoice(bos, eos, why_none=reason)

    try:
        templating = await asyncio.to_thread(compile_template, known[0], config, bos, eos)
    except ConfigError as error:
        if config.template != "auto":
            raise
        return TemplateChoice(bos, eos, why_none=str(error))
    if config.template != "auto" or not (
        model_info.templates_chats and backend.capabilities.shows_chat_prompts
    ):
        return TemplateChoice(bos, eos, templating)
    # Operators often replace a published template for the sake of tools alone.
    with_tools = own is None and backend.capabilities.templates_tools
    variables = await find_server_variables(backend, templating, bos, tools_must_match=with_tools)
    if own is None and not variables.is_confirmed:
        return TemplateChoice(bos, eos, why_none=f"the server's template differs from {known[0].name}")
    templating = replace(templating, chat=templating.chat.with_server_variables(variables.values))
    is_explained = variables.is_confirmed or config.template_vars
    return TemplateChoice(bos, eos, templating, warnings=() if is_explained else (_RENDERS_DIFFERENTLY,))


async def _configured_or_shown(backend: Backend, config: ModelConfig) -> TemplateFiles | None:
    if config.template != "auto":
        files: TemplateFiles = config.template_files or await _load(config.template)
        return files
    info = backend.model_info
    return TemplateFiles(info.template, info.template_origin, info.variants) if info.template else None


async def _from_hub(model: str | None) -> TemplateFiles | None:
    """Returns the files that the Hub has for a model. A base model's have special tokens but no source."""
    if not _HUB_ID.fullmatch(model or ""):
        return None
    try:
        return await _load(f"hf:{model}")
    except NoTemplate as base:
        return TemplateFiles("", "", bos_token=base.bos_token, eos_token=base.eos_token)


async def _load(spec: str) -> TemplateFiles:
    return await asyncio.wrap_future(run_detached(load_template, spec))


def _first(tokens: Iterable[str | None]) -> str | None:
    return next(filter(None, tokens), None)


def compile_template(
    files: TemplateFiles, config: ModelConfig, bos: str | None, eos: str | None
) -> Templating:
    template = Template(
        files.source,
        name=files.name,
        bos_token=bos or "",
        eos_token=eos or "",
        variants=files.variants,
        special_tokens=files.special_tokens,
    )
    chat = ChatFormat(template, config.template_vars)
    reply = detect_format(chat, tool_format=config.tool_format, reasoning_format=config.reasoning_format)
    return Templating(chat, reply, config.template_vars, files.paths)
