"""Sets a plan's stop strings, and the special tokens that the server must show in its output."""

from chatshim.plan import Plan
from chatshim.profile import Profile
from chatshim.request import Change

_DROPPED = Change(
    "stop", "'stop' is not applied, since it could only cut the constrained reply short.", "stop"
)


def with_stops(plan: Plan, ends: tuple[str, ...], profile: Profile) -> Plan:
    """Combines the client's stop strings with `ends`, the format's own end markers."""
    request, special_tokens = plan.request, profile.model_info.special_tokens
    if request.extra.get("ignore_eos") and not plan.grammar:
        ends = ()
    if plan.constraints and plan.constraints.binds_all:
        plan.changes += [_DROPPED] if request.stop else []
        # The grammar ends the reply. An end marker inside one of its strings is text.
        plan.strip_suffixes = ends
    else:
        plan.stops = tuple(dict.fromkeys((*request.stop, *ends)))

    is_document = plan.grammar and not (plan.constraints and plan.constraints.is_optional)
    if is_document or not request.skip_special_tokens:
        # A special token's text can satisfy a grammar, so hiding it would leave a hole in the document.
        plan.preserved_tokens = profile.all_tokens
    elif plan.parser_config:
        plan.preserved_tokens = profile.reply_tokens
    if request.stop and plan.stops:
        all_stops = "\0".join(request.stop)
        plan.preserved_tokens |= {token for token in special_tokens if token in all_stops}
    return plan
