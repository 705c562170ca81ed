"""Builds a model's `Profile` from its template alone, for explaining a request without a server."""

from chatshim.backends.llamacpp import LlamaCpp
from chatshim.config import ModelConfig
from chatshim.discovery.probe import KNOWN_FIELDS, possible_tokens, why_chat_route
from chatshim.discovery.template import TemplateChoice, compile_template
from chatshim.errors import Problem
from chatshim.markers import Markers
from chatshim.profile import Infill, ModelInfo, Profile
from chatshim.templates import BUILT_IN, TemplateFiles

_BUILT_IN_TOKENS = {
    "llama-3": {"bos_token": "<|begin_of_text|>"},
    "gemma": {"bos_token": "<bos>"},
}
"""The tokens of the models for which these built-in templates were written."""
_STAND_INS = {"bos_token": "<s>", "eos_token": "</s>"}


def offline_profile(config: ModelConfig) -> Profile:
    """Returns the profile of a model on llama.cpp whose special tokens are the markers in its template.

    `config` must have been validated, which reads the template. The tokenizer is taken to add no BOS.
    """
    files: TemplateFiles = config.template_files
    warnings: list[Problem] = []
    bos = config.bos_token or files.bos_token or _assumed("bos_token", files, warnings)
    eos = config.eos_token or files.eos_token or _assumed("eos_token", files, warnings)
    templating = compile_template(files, config, bos, eos)
    choice = TemplateChoice(bos, eos, templating)
    tokens = frozenset(possible_tokens(choice))
    ids = {token: -1 - place for place, token in enumerate(sorted(tokens))}  # No real token is negative.
    model_info = ModelInfo(fingerprint=(), context=None, bos=bos, eos=eos, special_tokens=ids)
    # As on a server, a BOS that is merely known may be one that the model was never trained with.
    has_bos = config.bos_token or templating.chat.writes_bos or config.bos in ("always", "never")
    return Profile(
        config=config,
        server=LlamaCpp.capabilities,
        known_fields=KNOWN_FIELDS,
        model_info=model_info,
        templating=templating,
        template_lack=None,
        chat_route=why_chat_route(config, choice, model_info),
        chat_route_bos="right",
        bos=bos if has_bos else None,
        eos=eos,
        adds_bos=False,
        all_tokens=tokens,
        special_tokens=Markers(tokens, templating.chat.template.erased),
        reply_tokens=tokens.intersection(templating.reply.markers),
        hazards=Markers(()),
        infill=Infill(config.fim_format, ()) if config.fim_format else None,
        warnings=tuple(warnings),
    )


def _assumed(variable: str, files: TemplateFiles, warnings: list[Problem]) -> str | None:
    """Returns a text for a token that the template writes, but that was not stored with it."""
    if variable not in files.source:
        return None
    token = (_STAND_INS | _BUILT_IN_TOKENS.get(files.name, {}))[variable]
    if files.name not in BUILT_IN:
        message = f"{token} stands in for {variable}. The model's folder or hf:ORG/REPO has the real one."
        warnings.append(Problem(message))
    return token
