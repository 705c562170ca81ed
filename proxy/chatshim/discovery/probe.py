"""Learning, once, all that the policy needs to know about a model."""

import re
from typing import NamedTuple

from chatshim.backends.base import Backend
from chatshim.config import ModelConfig
from chatshim.discovery.infill import find_infill
from chatshim.discovery.server_variables import SAMPLE_CHAT
from chatshim.discovery.template import TemplateChoice, choose_template
from chatshim.errors import BadRequest, ConfigError
from chatshim.markers import Markers, marker_like
from chatshim.profile import ChatRouteBos, ModelInfo, Profile, Templating

# A vocabulary may have `###` or `":` as one token too, but only a marker mixes signs and letters.
_MARKER = re.compile(r"[^\w\s]\S*[\w|]\S*[^\w\s]")


class _Bos(NamedTuple):
    token: str | None
    is_added: bool
    on_chat_route: ChatRouteBos


async def probe(backend: Backend, config: ModelConfig) -> Profile:
    """Raises ConfigError for a policy that this server cannot honour."""
    model_info = backend.model_info = await backend.discover()
    choice = await choose_template(backend, config)
    templating = choice.templating
    model_info.eos = model_info.eos or choice.eos
    infill, infill_tokens = await find_infill(backend, config.fim_format)
    model_info.special_tokens |= infill_tokens | await backend.single_tokens(_possible_tokens(choice))
    tokens = frozenset(model_info.special_tokens)

    chat_route = _why_chat_route(config, choice, model_info)
    bos = await _learn_bos(backend, config, choice)
    _check_bos(bos, backend, config, chat_route)
    warnings = [*model_info.warnings, *choice.warnings]
    if chat_route and bos.on_chat_route == "wrong":
        warnings.append("The server's chat route gets the leading BOS wrong. Use chats_as: completion.")
    if templating:
        warnings += _foreign_markers(templating, tokens)

    return Profile(
        config=config,
        server=backend.capabilities,
        model_info=model_info,
        templating=templating,
        template_lack=choice.lack if model_info.templates_chats else None,
        chat_route=chat_route,
        chat_route_bos=bos.on_chat_route,
        bos=bos.token,
        eos=choice.eos,
        adds_bos=bos.is_added,
        all_tokens=tokens,
        special_tokens=Markers(tokens, templating.chat.template.erased if templating else ()),
        reply_tokens=tokens.intersection(templating.reply.markers if templating else ()),
        hazards=Markers(backend.capabilities.hazards),
        infill=infill,
        warnings=tuple(warnings),
    )


def _possible_tokens(choice: TemplateChoice) -> list[str]:
    """Those of these that are single tokens are control tokens, even if the server does not say so."""
    words = [token for token in (choice.bos, choice.eos) if token]
    if templating := choice.templating:
        written = (*templating.chat.markers, *templating.reply.stops, *templating.reply.markers)
        words += filter(_MARKER.fullmatch, written)
    return words


def _why_chat_route(config: ModelConfig, choice: TemplateChoice, model_info: ModelInfo) -> str | None:
    if config.chats_as == "chat":
        return "chats_as is chat"
    if config.chats_as == "auto" and choice.templating is None and model_info.templates_chats:
        return choice.lack
    return None


async def _learn_bos(backend: Backend, config: ModelConfig, choice: TemplateChoice) -> _Bos:
    model_info = backend.model_info
    token_id = model_info.special_tokens.get(choice.bos or "")
    if token_id in model_info.added_before[:1]:
        model_info.bos = choice.bos  # Not every server can name the token that its tokenizer adds.
    is_added = bool(model_info.added_before)
    on_chat_route = await _chat_starts_with(backend, token_id)
    is_written = choice.templating.chat.writes_bos if choice.templating else bool(on_chat_route)

    # Servers report a BOS even for models that were never trained with one.
    is_insisted_on = config.bos in ("always", "never") and token_id is not None
    token = choice.bos if config.bos_token or is_added or is_written or is_insisted_on else None

    wanted = {"auto": is_written or is_added, "template": is_written, "always": True, "never": False}
    if on_chat_route in (None, wanted[config.bos]):
        return _Bos(token, is_added, "right")
    can_ask = not on_chat_route and is_added and backend.capabilities.adds_bos_on_request
    return _Bos(token, is_added, "on request" if can_ask else "wrong")


async def _chat_starts_with(backend: Backend, token: int | None) -> bool | None:
    """None if the server's chat route cannot be asked, or there is no such token."""
    if token is None or not backend.model_info.templates_chats:
        return None
    try:
        return (await backend.sample_chat_tokens())[:1] == [token]
    except BadRequest:
        return None


def _check_bos(bos: _Bos, backend: Backend, config: ModelConfig, chat_route: str | None) -> None:
    mode, server = config.bos, backend.capabilities.name
    if mode == "always" and bos.token is None and not bos.is_added:
        raise ConfigError("bos is always, but the model has no known BOS. Set bos_token, or use bos: auto")
    if bos.is_added and not backend.capabilities.takes_ids:
        if mode == "never":
            raise ConfigError(f"bos is never, but {server} always lets this tokenizer add one. Use bos: auto")
        if bos.token != backend.model_info.bos:
            raise ConfigError(f"{server} adds a BOS that is not {bos.token}. Correct or remove bos_token")
    if mode in ("always", "never") and chat_route and bos.on_chat_route == "wrong":
        raise ConfigError(
            f"bos is {mode}, which {server}'s chat route cannot honour ({chat_route}). "
            "Use chats_as: completion with a template, or bos: auto"
        )


def _foreign_markers(templating: Templating, tokens: frozenset[str]) -> list[str]:
    chat = templating.chat
    sample = chat.render(chat.fit(SAMPLE_CHAT, [], templating.reply.notation))
    if missing := [word for word in marker_like(sample) if word not in tokens]:
        return [
            f"The template writes {', '.join(missing)}, which the model's vocabulary has no token for. "
            "Unless the model was trained on that as plain text, the template is another model's."
        ]
    return []
