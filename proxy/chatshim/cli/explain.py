"""`chatshim explain` prints what a model would see for a request, and why, for people to read."""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from rich.text import Text

from chatshim.cli.terminal import Terminal, plain
from chatshim.config import Config
from chatshim.diagnostics.local_proxy import local_proxy
from chatshim.diagnostics.offline import explain_offline
from chatshim.errors import ApiError
from chatshim.logs.formats import printable

Json = dict[str, Any]

_SPECIAL = "bold magenta"
"""The style of special tokens."""
_SIGNS = {"\n": "↵\n", "\t": "→", " ": "·"}
# A lone space between two words needs no sign.
_SPACE = re.compile(r"([\n\t]|(?<!\S) | (?!\S))")


def explain(config: Config, body: Json, *, list_tokens: bool, as_json: bool) -> None:
    with _refusal_as_exit(as_json):
        answer = asyncio.run(_ask(config, body, with_token_texts=list_tokens or not as_json))
    if as_json:
        print(json.dumps(answer, indent=2))  # This is all ASCII, so no terminal acts on any of it.
        return
    terminal = Terminal()
    terminal.heading(f"Model {answer['model']}", f"on {answer['server']}")
    batch = answer.get("batch", [answer])
    for number, plan in enumerate(batch, 1):
        title = f"Prompt {number} of {len(batch)}" if len(batch) > 1 else "Prompt"
        _show_prompt(terminal, title, plan, answer["context"])
        if list_tokens:
            _show_tokens(terminal, plan)
        _show_plan(terminal, plan)
        terminal.heading("Upstream request", f"POST {plan['upstream']['path']}")
        terminal.verbatim(plain(_by_field(plan["upstream"]["body"])))


def explain_without_server(template: str, body: Json, *, as_json: bool) -> None:
    with _refusal_as_exit(as_json):
        plan = msgspec.to_builtins(explain_offline(body, template, {}))
    if as_json:
        print(json.dumps(plan, indent=2))
        return
    terminal = Terminal()
    terminal.heading("Prompt", f"with no server, {_origin(plan)}")
    is_text = plan["prompt"] is not None
    terminal.verbatim(_show_spaces(plan["prompt"]) if is_text else plain("Only a server can show it.", "dim"))
    for warning in plan["warnings"]:
        terminal.verbatim(plain(warning, "yellow"))
    _show_plan(terminal, plan)


@contextmanager
def _refusal_as_exit(as_json: bool) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if as_json:
            print(json.dumps(error.envelope(), indent=2))
        sys.exit(f"chatshim: {printable(error.message)} (status {error.status})")


async def _ask(config: Config, body: Json, *, with_token_texts: bool) -> Json:
    async with local_proxy(config) as proxy:
        return await proxy.post(f"/chatshim/explain?spell={json.dumps(with_token_texts)}", body)


def _show_prompt(terminal: Terminal, title: str, plan: Json, context: int | None) -> None:
    count = plan["token_count"]
    size = f"{count} token{'s' * (count != 1)}" + (f" of {context}" if context else "")
    terminal.heading(title, f"{'no tokenizer' if count is None else size}, {_origin(plan)}")
    if plan["spelled"] is not None:
        terminal.verbatim(_coloured(plan["spelled"]))
    elif plan["prompt"] is not None:
        terminal.verbatim(_show_spaces(plan["prompt"]))
    elif count is not None:
        terminal.verbatim(plain("The server gives only the tokens' ids, which --tokens lists.", "dim"))
    if context and count and count >= context:
        terminal.verbatim(plain("This prompt leaves no room in the model's context for a reply.", "red"))


def _origin(plan: Json) -> str:
    return f"template {plan['template']}" if plan["template"] else "raw"


def _coloured(tokens: list[Json]) -> Text:
    text = Text()
    ordinary: list[str] = []
    for token in tokens:
        if token["control"]:
            text.append(_show_spaces("".join(ordinary))).append(printable(token["text"]), _SPECIAL)
            ordinary = []
        else:
            ordinary.append(token["text"])
    return text.append(_show_spaces("".join(ordinary)))


def _show_spaces(ordinary: str) -> Text:
    parts = _SPACE.split(ordinary)
    return Text.assemble(*((_SIGNS[part], "dim") if part in _SIGNS else printable(part) for part in parts))


def _show_tokens(terminal: Terminal, plan: Json) -> None:
    terminal.heading("Tokens")
    if plan["spelled"] is None:
        terminal.verbatim(plain(" ".join(map(str, plan["tokens"]))))
        return
    lines = (
        Text.assemble(
            (f"{' '.join(map(str, token['ids'])):>8}  ", "dim"),
            plain(f"{token['text']!r}  control", _SPECIAL)
            if token["control"]
            else plain(repr(token["text"])),
        )
        for token in plan["spelled"]
    )
    terminal.verbatim(Text("\n").join(lines))


def _show_plan(terminal: Terminal, plan: Json) -> None:
    changes = [change for change in plan["changes"] if change["rule"] != "relaxed"]
    terminal.heading("Changes", "" if changes else "none")
    terminal.rows((plain(change["rule"], "cyan"), plain(change["detail"])) for change in changes)
    if plan["stops"]:
        terminal.heading("Stops", ", ".join(map(repr, plan["stops"])))
    if plan["grammar"]:
        terminal.heading("Grammar")
        terminal.verbatim(plain(plan["grammar"].rstrip("\n")))
    if plan["relaxed"]:
        terminal.heading("Relaxed", "left out of the grammar, and enforced by validating the reply")
        terminal.rows([plain(place)] for place in plan["relaxed"])


def _by_field(body: Json) -> str:
    """Returns the body as JSON with one line for each field, which keeps a list of token ids short."""
    fields = (json.dumps({name: value}, ensure_ascii=False)[1:-1] for name, value in body.items())
    escaped = ("".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in field) for field in fields)
    return "{\n  " + ",\n  ".join(escaped) + "\n}"
