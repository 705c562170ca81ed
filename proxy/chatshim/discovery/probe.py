"""Builds a model's `Profile`: its template, its special tokens and how it gets its BOS."""

from typing import NamedTuple

from chatshim import samples
from chatshim.backends.base import Backend
from chatshim.backends.registry import BACKENDS
from chatshim.config import ModelConfig
from chatshim.discovery.infill import find_infill
from chatshim.discovery.template import TemplateChoice, choose_template
from chatshim.errors import TEMPLATE_HINT, BadRequest, ConfigError, Problem
from chatshim.markers import MARKER, Markers, marker_like
from chatshim.profile import ChatRouteBos, ModelInfo, Profile, Templating

KNOWN_FIELDS = frozenset(name for kind in BACKENDS.values() for name in kind.capabilities.fields)
_RAW_ROUTE_HINT = "chats_as: completion"
_WRONG_BOS = Problem(
    "The server's chat route gets the leading BOS wrong. Use chats_as: completion.", _RAW_ROUTE_HINT
)


class _Bos(NamedTuple):
    token: str | None
    is_added: bool
    """Whether the server's tokenizer adds it."""
    on_chat_route: ChatRouteBos


async def probe(backend: Backend, config: ModelConfig) -> Profile:
    """Returns the model's profile, or raises ConfigError if this server cannot honour the config."""
    model_info = backend.model_info = await backend.discover()
    choice = await choose_template(backend, config)
    templating = choice.templating
    model_info.eos = model_info.eos or choice.eos
    infill, infill_tokens = await find_infill(backend, config.fim_format)
    model_info.special_tokens |= infill_tokens | await backend.single_tokens(possible_tokens(choice))
    tokens = model_info.assumed_tokens.union(model_info.special_tokens)
    if model_info.assumed_tokens:
        tokens |= set(possible_tokens(choice))
    markers = model_info.special_tokens.keys() & (templating.reply.markers if templating else ())
    markers -= set(templating.reply.stops if templating else ())
    model_info.hidden_tokens = await backend.hidden_tokens(
        {one: model_info.special_tokens[one] for one in markers}
    )

    chat_route = why_chat_route(config, choice, model_info)
    if config.chats_as == "auto" and not backend.capabilities.has_raw_route:
        chat_route = "the server is not known to have a raw route"
    bos = await _learn_bos(backend, config, choice)
    _check_bos(bos, backend, config, chat_route)
    warnings = [Problem(message) for message in (*model_info.warnings, *choice.warnings)]
    if chat_route and bos.on_chat_route == "wrong":
        warnings.append(_WRONG_BOS)
    if templating:
        warnings += _foreign_markers(templating, tokens)

    return Profile(
        config=config,
        server=backend.capabilities,
        known_fields=KNOWN_FIELDS,
        model_info=model_info,
        templating=templating,
        template_lack=choice.why_none if model_info.templates_chats else None,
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


def possible_tokens(choice: TemplateChoice) -> list[str]:
    """Returns the words that count as special tokens if each is one token, whatever the server says."""
    words = [token for token in (choice.bos, choice.eos) if token]
    if templating := choice.templating:
        reply = templating.reply
        words += [*templating.chat.markers, *reply.markers, *filter(MARKER.fullmatch, reply.stops)]
    return words


def why_chat_route(config: ModelConfig, choice: TemplateChoice, model_info: ModelInfo) -> str | None:
    if config.chats_as == "chat":
        return "chats_as is chat"
    if config.chats_as == "auto" and choice.templating is None and model_info.templates_chats:
        return choice.why_none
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
    """Returns whether the chat route's prompts start with this token, or None if that cannot be known."""
    if token is None or not backend.model_info.templates_chats:
        return None
    try:
        return (await backend.sample_chat_tokens())[:1] == [token]
    except BadRequest:
        return None


def _check_bos(bos: _Bos, backend: Backend, config: ModelConfig, chat_route: str | None) -> None:
    mode, server = config.bos, backend.capabilities.name
    if mode == "always" and bos.token is None and not bos.is_added:
        raise ConfigError(
            "bos is always, but the model has no known BOS. Set bos_token, or use bos: auto",
            hint='bos_token: "<the token>"',
        )
    if bos.is_added and not backend.capabilities.takes_ids:
        if mode == "never":
            raise ConfigError(
                f"bos is never, but {server} always lets this tokenizer add one. Use bos: auto",
                hint="bos: auto",
            )
        if bos.token != backend.model_info.bos:
            raise ConfigError(f"{server} adds a BOS that is not {bos.token}. Correct or remove bos_token")
    if mode in ("always", "never") and chat_route and bos.on_chat_route == "wrong":
        raise ConfigError(
            f"bos is {mode}, which {server}'s chat route cannot honour ({chat_route}). "
            "Use chats_as: completion with a template, or bos: auto",
            hint=_RAW_ROUTE_HINT,
        )


def _foreign_markers(templating: Templating, tokens: frozenset[str]) -> list[Problem]:
    """Warns if the template writes markers that are not tokens of this model."""
    chat = templating.chat
    prompt = chat.render(chat.fit(samples.chat("suau"), [], templating.reply.notation))
    missing = [word for word in marker_like(prompt) if word not in tokens and " " not in word]
    message = (
        f"The template writes {', '.join(missing)}, which the model's vocabulary has no token for. "
        "Unless the model was trained on that as plain text, the template is another model's."
    )
    return [Problem(message, TEMPLATE_HINT)] if missing else []
