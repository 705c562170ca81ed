"""Learning, once, all that the policy needs to know about a model."""

import re
from typing import Literal

from chatshim.backends.base import Backend
from chatshim.backends.infill import find_infill
from chatshim.backends.templating import SAMPLE_CHAT, Choice, choose_template
from chatshim.config import ModelConfig
from chatshim.errors import BadRequest, ConfigError
from chatshim.markers import Markers, marker_like
from chatshim.profile import Profile

_MARKER = re.compile(r"[^\w\s]\S*[\w|]\S*[^\w\s]")


async def probe(backend: Backend, config: ModelConfig) -> Profile:
    """Raises ConfigError for a policy that this server cannot honour."""
    served = backend.served = await backend.discover()
    choice = await choose_template(backend, config)
    templating = choice.templating
    reply_markers = templating.reply.markers if templating else ()
    written = (*templating.chat.markers, *templating.reply.stops) if templating else ()
    infill, infill_tokens = await find_infill(backend, config.fim_format)
    named = [token for token in (choice.bos, choice.eos) if token]
    # A vocabulary may have `###` or `":` as one token too, but only a marker mixes signs and letters.
    words = [word for word in (*written, *reply_markers) if _MARKER.fullmatch(word)]
    tokens = served.controls = served.controls | infill_tokens | await backend.single_tokens([*words, *named])

    chat_route = None
    if config.chats_as == "chat":
        chat_route = "chats_as is chat"
    elif templating is None and config.chats_as == "auto" and served.templates_chats:
        chat_route = choice.lack
    server_starts_with_bos = await _chat_starts_with(backend, tokens.get(choice.bos or ""))
    writes_bos = templating.chat.writes_bos if templating else bool(server_starts_with_bos)
    adds_bos = bool(served.added_before)
    # Servers report a BOS for models that were never trained with one.
    insisted = config.bos in ("always", "never") and choice.bos in tokens
    bos = choice.bos if config.bos_token or adds_bos or writes_bos or insisted else None

    wanted = {"auto": writes_bos or adds_bos, "template": writes_bos, "always": True, "never": False}[
        config.bos
    ]
    chat_route_bos: Literal["right", "on request", "wrong"] = "right"
    if server_starts_with_bos is not None and server_starts_with_bos != wanted:
        can_ask = wanted and adds_bos and backend.abilities.adds_bos_on_request
        chat_route_bos = "on request" if can_ask else "wrong"

    profile = Profile(
        config=config,
        server=backend.abilities,
        served=served,
        templating=templating,
        template_lack=choice.lack if served.templates_chats else None,
        chat_route=chat_route,
        chat_route_bos=chat_route_bos,
        bos=bos,
        eos=choice.eos,
        adds_bos=adds_bos,
        all_tokens=frozenset(tokens),
        controls=Markers(tokens),
        history_controls=Markers(tokens.keys() - set(reply_markers)),
        reply_tokens=frozenset(tokens.keys() & set(reply_markers)),
        hazards=Markers(backend.abilities.hazards),
        infill=infill,
        warnings=(
            *served.warnings,
            *_warnings(choice, tokens, bool(chat_route) and chat_route_bos == "wrong"),
        ),
    )
    _check_bos(profile)
    return profile


async def _chat_starts_with(backend: Backend, token: int | None) -> bool | None:
    """None if the server's chat route cannot be asked, or there is no such token."""
    if token is None or not backend.served.templates_chats:
        return None
    try:
        return (await backend.chat_tokens({"messages": [{"role": "user", "content": "a"}]}))[:1] == [token]
    except BadRequest:
        return None


def _check_bos(profile: Profile) -> None:
    mode, server = profile.config.bos, profile.server.name
    if mode == "always" and profile.bos is None and not profile.adds_bos:
        raise ConfigError("bos is always, but the model has no known BOS. Set bos_token, or use bos: auto")
    if mode == "never" and profile.adds_bos and not profile.server.takes_ids:
        raise ConfigError(f"bos is never, but {server} always lets this tokenizer add one. Use bos: auto")
    if mode in ("always", "never") and profile.chat_route and profile.chat_route_bos == "wrong":
        raise ConfigError(
            f"bos is {mode}, which {server}'s chat route cannot honour ({profile.chat_route}). "
            "Use chats_as: completion with a template, or bos: auto"
        )


def _warnings(choice: Choice, tokens: dict[str, int], wrong_bos: bool) -> list[str]:
    warnings = []
    if wrong_bos:
        warnings.append("The server's chat route gets the leading BOS wrong. Use chats_as: completion.")
    if choice.templating:
        chat = choice.templating.chat
        sample = chat.render(chat.fit(SAMPLE_CHAT, [], choice.templating.reply.notation))
        if missing := [word for word in marker_like(sample) if word not in tokens]:
            warnings.append(
                f"The template writes {', '.join(missing)}, which the model's vocabulary has no token for. "
                "Unless the model was trained on that as plain text, the template is another model's."
            )
    return warnings
