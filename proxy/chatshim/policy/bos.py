"""One meaning for the leading BOS, and for an empty prompt."""

from chatshim.errors import BadRequest
from chatshim.plan import TextPrompt, TokenPrompt
from chatshim.profile import Profile
from chatshim.request import Change

_ADDED = Change("bos", "One BOS was put first.")
_SINGLE = Change("bos", "The text starts with BOS, so no other is added.")
_REPEATED = Change("bos", "The leading BOS was repeated; one is kept.")
_REMOVED = Change("bos", "The leading BOS was removed.")
_WITHHELD = Change("bos", "The tokenizer is kept from adding BOS.")


def lead_text(pieces: list[str], mode: str, profile: Profile, changes: list[Change]) -> TextPrompt:
    bos, head = profile.bos, pieces[0]
    if not head and len(pieces) == 1:
        return _new_document(mode, profile, changes)
    if bos is None:
        return TextPrompt(pieces)
    # Some templates write white space before their BOS.
    start = head.find(bos, 0, len(bos) + 16)
    end = start = start if start > 0 and head[:start].isspace() else 0
    while head.startswith(bos, end):
        end += len(bos)
    written = end > start
    rest = head[end:] if written else head

    if mode == "never" or (mode == "template" and not written):
        if profile.adds_bos and not profile.server.takes_ids:
            raise BadRequest(f"{profile.server.name} adds a BOS that this prompt must not have.", "prompt")
        changes += [_REMOVED] if written else [_WITHHELD] if profile.adds_bos else []
        return TextPrompt([rest, *pieces[1:]]) if rest else _new_document(mode, profile, changes)
    if not written:
        if mode == "auto" and not profile.adds_bos:
            return TextPrompt(pieces)
        changes += [] if profile.adds_bos else [_ADDED]
        return TextPrompt([bos + head, *pieces[1:]], added_bos=True)
    repeated = end - start > len(bos) and mode != "template"
    indented = start > 0 and (
        mode == "always" or (profile.adds_bos and (mode == "auto" or not profile.server.takes_ids))
    )
    changes += [_REPEATED] if repeated else [_SINGLE] if profile.adds_bos else []
    return TextPrompt([bos + rest, *pieces[1:]] if repeated or indented else pieces)


def lead_ids(ids: list[int], mode: str, profile: Profile, changes: list[Change]) -> TokenPrompt:
    """Harnesses count on the offsets of their ids, so only `always` and `never` touch them."""
    bos = profile.served.controls.get(profile.bos or "")
    if bos is None or mode not in ("always", "never"):
        return TokenPrompt(ids)
    written = next((place for place, token in enumerate(ids) if token != bos), len(ids))
    wanted = int(mode == "always")
    if written != wanted:
        changes.append(_REMOVED if not wanted else _REPEATED if written else _ADDED)
    if not wanted and written == len(ids):
        raise BadRequest("The prompt is only BOS, which this model's policy removes.", "prompt")
    return TokenPrompt([bos] * wanted + ids[written:])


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


def ask_server_for_bos(profile: Profile, changes: list[Change]) -> bool:
    """Whether a chat that the server renders must ask it to add BOS."""
    if profile.chat_route_bos == "wrong":
        fault = f"{profile.server.name}'s chat route cannot honour bos: {profile.config.bos} for this model."
        if profile.config.bos in ("always", "never"):
            raise BadRequest(fault, "messages")
        changes.append(Change("bos", fault))
    elif profile.chat_route_bos == "on request":
        changes.append(_ADDED)
    return profile.chat_route_bos == "on request"
