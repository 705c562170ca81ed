"""Where a reply ends, and which control tokens must be seen on the way."""

from chatshim.plan import Plan
from chatshim.profile import Profile
from chatshim.request import Change

_DROPPED = Change(
    "stop", "'stop' is not applied, since it could only cut the constrained reply short.", "stop"
)


def with_endings(plan: Plan, ends: tuple[str, ...], profile: Profile) -> Plan:
    """`ends` are the format's own end markers."""
    request, controls = plan.request, profile.served.controls
    if request.extra.get("ignore_eos") and not plan.grammar:
        ends = ()
    if plan.contract and plan.contract.binds_all:
        plan.changes += [_DROPPED] if request.stop else []
        # The grammar ends the reply. An end marker inside one of its strings is text.
        plan.trailers = ends
    elif request.stop:
        plan.stops = tuple(dict.fromkeys((*request.stop, *ends)))
    else:
        plan.stops = ends

    is_document = plan.grammar and not (plan.contract and plan.contract.is_optional)
    if is_document or not request.skip_special_tokens:
        # A control token can satisfy a grammar by its spelling; hidden, it would hollow the document out.
        plan.visible = profile.all_tokens
    elif plan.reading:
        plan.visible = profile.reply_tokens
    if request.stop and plan.stops:
        spelled = "\0".join(request.stop)
        plan.visible = plan.visible.union(token for token in controls if token in spelled)
    return plan
