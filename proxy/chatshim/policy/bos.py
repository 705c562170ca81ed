"""Makes the leading BOS token, and an empty prompt, mean the same on every server."""

from chatshim.errors import BadRequest
from chatshim.plan import TextPrompt, TokenPrompt
from chatshim.profile import Profile
from chatshim.request import Change, Request

_ADDED = Change("bos", "One BOS was put first.")
_REPEATED = Change("bos", "The leading BOS was repeated; one is kept.")
_REMOVED = Change("bos", "The leading BOS was removed.")

_LONGEST_INDENT = 16


def mode_for(request: Request, profile: Profile) -> str:
    mode = profile.config.bos
    return "template" if mode == "auto" and not request.add_special_tokens else mode


def lead_text(pieces: list[str], mode: str, profile: Profile, changes: list[Change]) -> TextPrompt:
    """Returns the prompt with the leading BOS that `mode` calls for."""
    if pieces == [""]:
        return _new_document(mode, profile, changes)
    if (bos := profile.bos) is None:
        return TextPrompt(pieces)
    head, *later = pieces
    indent, written, rest = _split_bos(head, bos)
    wanted = _wanted(mode, written, profile)
    if change := _change(written, wanted, profile):
        changes.append(change)

    if not wanted:
        if profile.adds_bos and not profile.server.takes_ids:
            raise BadRequest(f"{profile.server.name} adds a BOS that this prompt must not have.", "prompt")
        return TextPrompt([rest, *later]) if rest else _new_document(mode, profile, changes)
    # White space before a written BOS stays, unless that would leave the prompt without its first token.
    bos_is_first = _wanted(mode, 0, profile) or (profile.adds_bos and not profile.server.takes_ids)
    if written == wanted and not (indent and bos_is_first):
        return TextPrompt(pieces)
    if indent:
        changes.append(Change("bos", "White space before the leading BOS was removed."))
    return TextPrompt([bos + rest, *later], added_bos=not written and bos == profile.model_info.bos)


def lead_ids(ids: list[int], mode: str, profile: Profile, changes: list[Change]) -> TokenPrompt:
    """Changes token ids only under `always` and `never`, since evaluation harnesses rely on their offsets."""
    bos = profile.model_info.special_tokens.get(profile.bos or "")
    if bos is None or mode not in ("always", "never"):
        return TokenPrompt(ids)
    written = next((place for place, token in enumerate(ids) if token != bos), len(ids))
    wanted = _wanted(mode, written, profile)
    if written != wanted:
        changes.append(_REMOVED if not wanted else _REPEATED if written else _ADDED)
    if not wanted and written == len(ids):
        raise BadRequest("The prompt is only BOS, which this model's policy removes.", "prompt")
    return TokenPrompt([bos] * wanted + ids[written:])


def ask_server_for_bos(profile: Profile, changes: list[Change]) -> bool:
    """Whether a chat that the server renders must ask it to add BOS."""
    if profile.chat_route_bos == "wrong":
        problem = (
            f"{profile.server.name}'s chat route cannot honour bos: {profile.config.bos} for this model."
        )
        if profile.config.bos in ("always", "never"):
            raise BadRequest(problem, "messages")
        changes.append(Change("bos", problem))
    elif profile.chat_route_bos == "on request":
        changes.append(_ADDED)
    return profile.chat_route_bos == "on request"


def _split_bos(text: str, bos: str) -> tuple[int, int, str]:
    """Returns the length of any white space before the leading BOS, the number of BOS, and the rest."""
    indent = text.find(bos, 0, _LONGEST_INDENT + len(bos))
    if indent < 0 or text[:indent].strip():
        return 0, 0, text
    end = indent
    while text.startswith(bos, end):
        end += len(bos)
    return indent, (end - indent) // len(bos), text[end:]


def _wanted(mode: str, written: int, profile: Profile) -> int:
    """Returns how many leading BOS the model is to see, given how many the prompt has."""
    if mode == "auto":
        return int(written > 0 or profile.adds_bos)
    return written if mode == "template" else int(mode == "always")


def _change(written: int, wanted: int, profile: Profile) -> Change | None:
    if written > wanted:
        return _REPEATED if wanted else _REMOVED
    if written < wanted:
        return None if profile.adds_bos else _ADDED
    if profile.adds_bos and written:
        return Change("bos", "The text starts with BOS, so no other is added.")
    return Change("bos", "The tokenizer is kept from adding BOS.") if profile.adds_bos else None


def _new_document(mode: str, profile: Profile, changes: list[Change]) -> TextPrompt:
    if profile.config.empty_prompt == "reject":
        raise BadRequest("'prompt' is empty, which this model's policy refuses.", "prompt", "empty_prompt")
    name, token = ("BOS", profile.bos) if profile.bos and mode != "never" else ("EOS", profile.eos)
    if token is None:
        message = (
            "'prompt' is empty, and no token is known to start a document with. Set bos_token or eos_token."
        )
        raise BadRequest(message, "prompt", "empty_prompt")
    changes.append(Change("empty-prompt", f"The prompt is empty, so a new document starts from {name}."))
    return TextPrompt([token])
