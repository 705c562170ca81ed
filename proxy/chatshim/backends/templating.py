"""Choosing a model's template, without ever changing the format that its server's operator chose."""

import asyncio
import re
from dataclasses import dataclass, replace

from chatshim.backends.base import Backend
from chatshim.config import ModelConfig
from chatshim.errors import BadRequest, ConfigError
from chatshim.formats import detect_format
from chatshim.profile import Templating
from chatshim.request import Message
from chatshim.templates import ChatFormat, NoTemplate, Template, TemplateFiles, load_template

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMON_ENDS = ("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>")
SAMPLE_CHAT = [
    Message("system", "Be brief."),
    Message("user", "One?"),
    Message("assistant", "Nile."),
    Message("user", "Two?"),
]
_SAMPLES = (SAMPLE_CHAT[1:2], SAMPLE_CHAT)


@dataclass(frozen=True)
class Choice:
    templating: Templating | None
    lack: str
    """Why there is none."""
    bos: str | None
    eos: str | None


async def choose_template(backend: Backend, config: ModelConfig) -> Choice:
    served = backend.served
    files = None
    if config.template != "auto":
        files = config.template_files or await asyncio.to_thread(load_template, config.template)
    elif served.template:
        files = TemplateFiles(served.template, "from the server", served.variants)
    from_hub = files is None

    lack = "the server does not show its template"
    known = [files] if files else []
    if (from_hub or not (config.eos_token or served.eos or known[0].eos_token)) and _HUB_ID.fullmatch(
        served.hub_id or ""
    ):
        try:
            known.append(await asyncio.to_thread(load_template, f"hf:{served.hub_id}"))
            files = files or known[-1]
        except NoTemplate as base:
            known.append(TemplateFiles("", "", bos_token=base.bos_token, eos_token=base.eos_token))
        except ConfigError as error:
            lack = f"{lack}, and {error}"
    bos = _first(config.bos_token, served.bos, *(one.bos_token for one in known))
    eos = _first(config.eos_token, served.eos, *(one.eos_token for one in known))
    eos = eos or _first(*(end for end in _COMMON_ENDS if end in served.controls))
    if files is None:
        return Choice(None, lack, bos, eos)

    try:
        templating = await asyncio.to_thread(_compile, files, config, bos, eos)
    except ConfigError as error:
        if config.template != "auto":
            raise
        return Choice(None, str(error), bos, eos)
    if config.template == "auto" and served.templates_chats:
        confirmed = await _as_on_server(backend, templating, bos)
        if confirmed is None and from_hub:
            return Choice(None, f"the server's template differs from {files.name}", bos, eos)
        templating = confirmed or templating
    return Choice(templating, "", bos, eos)


def _first(*tokens: str | None) -> str | None:
    return next(filter(None, tokens), None)


def _compile(files: TemplateFiles, config: ModelConfig, bos: str | None, eos: str | None) -> Templating:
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


async def _as_on_server(backend: Backend, templating: Templating, bos: str | None) -> Templating | None:
    """The template, set to render as the server does, whose operator may have turned thinking off."""
    for variables in ({}, templating.reply.switches("none")):
        candidate = replace(templating, variables=variables)
        try:
            if all([await _renders_alike(backend, candidate, sample, bos) for sample in _SAMPLES]):
                return replace(templating, variables=variables | templating.variables)
        except BadRequest:
            break
    return None


async def _renders_alike(
    backend: Backend, templating: Templating, sample: list[Message], bos: str | None
) -> bool:
    chat, notation = templating.chat, templating.reply.notation
    fitted = chat.fit(sample, [], notation)
    variables = {
        **fitted.variables,
        **templating.variables,
    }  # and not `template_vars`, which the server lacks
    ours = await backend.tokenize(chat.template.render(fitted.messages, variables=variables))
    turns = [
        {"role": turn.role, "content": turn.content} for turn in chat.fit_for_server(sample, [], notation)[0]
    ]
    theirs = await backend.chat_tokens({"messages": turns})
    start = backend.served.added_before or (await backend.tokenize(bos) if bos else [])
    return _without(start, ours) == _without(start, theirs)


def _without(start: list[int], tokens: list[int]) -> list[int]:
    return tokens[len(start) :] if tokens[: len(start)] == start else tokens
