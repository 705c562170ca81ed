"""`chatshim explain`: what `/chatshim/explain` says of a request, for people to read."""

import asyncio
import json
import re
import sys
from typing import Any

from rich.text import Text

from chatshim.cli.local import local_proxy
from chatshim.cli.request_file import RequestSource
from chatshim.cli.terminal import Terminal, plain
from chatshim.config import Config
from chatshim.errors import ApiError
from chatshim.runtime.config_source import ConfigSource
from chatshim.runtime.logs import printable

Json = dict[str, Any]

CONTROL = "bold magenta"
_SIGNS = {"\n": "↵\n", "\t": "→", " ": "·"}
# A lone space between two words needs no sign.
_SPACE = re.compile(r"([\n\t]|(?<!\S) | (?!\S))")


def explain(source: ConfigSource, request: RequestSource, *, list_tokens: bool, as_json: bool) -> None:
    config = source.load()
    body = request.read(config.limits.body_bytes)
    try:
        answer = asyncio.run(_ask(config, body, spell=list_tokens or not as_json))
    except ApiError as error:
        if as_json:
            print(json.dumps(error.envelope(), indent=2))
        sys.exit(f"chatshim: {printable(error.message)} (status {error.status})")
    if as_json:
        print(json.dumps(answer, indent=2))  # all ASCII, so no terminal acts on any of it
        return
    terminal = Terminal()
    terminal.heading(f"Model {answer['model']}", f"on {answer['server']}")
    batch = answer.get("batch", [answer])
    for number, one in enumerate(batch, 1):
        title = f"Prompt {number} of {len(batch)}" if len(batch) > 1 else "Prompt"
        _show_prompt(terminal, title, one, answer["context"])
        if list_tokens:
            _show_tokens(terminal, one)
        _show_plan(terminal, one)


async def _ask(config: Config, body: Json, *, spell: bool) -> Json:
    async with local_proxy(config) as proxy:
        return await proxy.post(f"/chatshim/explain?spell={json.dumps(spell)}", body)


def _show_prompt(terminal: Terminal, title: str, one: Json, context: int | None) -> None:
    count = one["token_count"]
    size = f"{count} token{'s' * (count != 1)}" + (f" of {context}" if context else "")
    terminal.heading(title, f"{size}, " + (f"template {one['template']}" if one["template"] else "raw"))
    if one["spelled"] is not None:
        terminal.verbatim(_coloured(one["spelled"]))
    elif one["prompt"] is not None:
        terminal.verbatim(_visible(one["prompt"]))
    else:
        terminal.verbatim(plain("The server gives only the tokens' ids, which --tokens lists.", "dim"))
    if context and count >= context:
        terminal.verbatim(plain("This prompt leaves no room in the model's context for a reply.", "red"))


def _coloured(spelled: list[Json]) -> Text:
    text = Text()
    ordinary: list[str] = []
    for token in spelled:
        if token["control"]:
            text.append(_visible("".join(ordinary))).append(printable(token["text"]), CONTROL)
            ordinary = []
        else:
            ordinary.append(token["text"])
    return text.append(_visible("".join(ordinary)))


def _visible(ordinary: str) -> Text:
    parts = _SPACE.split(ordinary)
    return Text.assemble(*((_SIGNS[part], "dim") if part in _SIGNS else printable(part) for part in parts))


def _show_tokens(terminal: Terminal, one: Json) -> None:
    terminal.heading("Tokens")
    if one["spelled"] is None:
        terminal.verbatim(plain(" ".join(map(str, one["tokens"]))))
        return
    lines = (
        Text.assemble(
            (f"{' '.join(map(str, token['ids'])):>8}  ", "dim"),
            plain(f"{token['text']!r}  control", CONTROL) if token["control"] else plain(repr(token["text"])),
        )
        for token in one["spelled"]
    )
    terminal.verbatim(Text("\n").join(lines))


def _show_plan(terminal: Terminal, one: Json) -> None:
    changes = [change for change in one["changes"] if change["rule"] != "relaxed"]
    terminal.heading("Changes", "" if changes else "none")
    terminal.rows((plain(change["rule"], "cyan"), plain(change["detail"])) for change in changes)
    if one["stops"]:
        terminal.heading("Stops", ", ".join(map(repr, one["stops"])))
    if one["grammar"]:
        terminal.heading("Grammar")
        terminal.verbatim(plain(one["grammar"].rstrip("\n")))
    if one["relaxed"]:
        terminal.heading("Relaxed", "left out of the grammar, and enforced by validating the reply")
        terminal.rows([plain(place)] for place in one["relaxed"])
    terminal.heading("Upstream request", f"POST {one['upstream']['path']}")
    terminal.verbatim(plain(_by_field(one["upstream"]["body"])))


def _by_field(body: Json) -> str:
    """JSON with one line to a field, which keeps a list of token ids short."""
    fields = (json.dumps({name: value}, ensure_ascii=False)[1:-1] for name, value in body.items())
    escaped = ("".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in field) for field in fields)
    return "{\n  " + ",\n  ".join(escaped) + "\n}"
