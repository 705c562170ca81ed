"""`chatshim check` prints what was found out about each model, and the results of the trials."""

import asyncio
import sys
from collections import Counter
from typing import Literal

from rich.text import Text

from chatshim.cli.terminal import Terminal, plain
from chatshim.config import ANY_MODEL, Config
from chatshim.diagnostics.local_proxy import LocalProxy, local_proxy
from chatshim.diagnostics.trials import Endpoint, Outcome, attempt, plain_prompt, trials_for
from chatshim.errors import TEMPLATE_HINT, ApiError, Problem
from chatshim.logs.formats import printable
from chatshim.routing.model import Model
from chatshim.routing.replica import Ready
from chatshim.runtime.startup_report import findings
from chatshim.server.monitoring.status import model_status

RatedProblem = tuple[Literal["fault", "warning"], Problem]

_COLOURS = {"fault": "red", "warning": "yellow"}
_MARKS = {"right": ("✓", "green"), "wrong": ("✗", "red"), "neither": ("-", "dim")}


def check(config: Config, only: str | None) -> None:
    terminal = Terminal()
    try:
        counts = asyncio.run(_check_all(config, only, terminal))
    except ApiError as error:
        sys.exit(f"chatshim: {printable(error.message)}")
    tally = ", ".join(f"{counts[kind] or 'no'} {kind}{'s' * (counts[kind] != 1)}" for kind in _COLOURS)
    terminal.heading(f"{tally.capitalize()}.", style="bold red" if counts["fault"] else "bold green")
    sys.exit(1 if counts["fault"] else 0)


async def _check_all(config: Config, only: str | None, terminal: Terminal) -> Counter[str]:
    counts: Counter[str] = Counter()
    async with local_proxy(config) as proxy:
        for model in await _models(proxy, only):
            problems = await _check_model(model, proxy, terminal)
            _show_problems(problems, terminal)
            counts.update(kind for kind, _ in problems)
    return counts


async def _models(proxy: LocalProxy, only: str | None) -> list[Model]:
    """Returns the models to check, probed. Only one that is named gets loaded, as that may evict another."""
    catalog = proxy.gateway.catalog
    if only:
        model = await catalog.find(only)
        await asyncio.wait(model.first_checks)
        await asyncio.wait([replica.check(load=True) for replica in model.replicas])
        return [model]
    await proxy.gateway.probed()
    models = []
    for model in catalog.models:
        listed = model.replicas[0].model_entries if model.name == ANY_MODEL else []
        models += [await catalog.find(entry["id"]) for entry in listed] or [model]
    await proxy.gateway.probed()
    return list(dict.fromkeys(models))


async def _check_model(model: Model, proxy: LocalProxy, terminal: Terminal) -> list[RatedProblem]:
    status = model_status(model)
    terminal.heading("The model" if status["name"] == ANY_MODEL else f"Model {status['name']}")
    problems: list[RatedProblem] = [
        ("fault", Problem(f"{replica.upstream.label}: {problem.message}", problem.hint))
        for replica in model.replicas
        if (problem := model.problem_of(replica))
    ]
    if usable := model.usable():
        problems += [("warning", warning) for warning in usable[0].profile.warnings]
        terminal.rows((plain(label, "dim"), plain(value)) for label, value in findings(status).items())
        problems += await _compare(usable[0], Endpoint(proxy.post, status["name"], usable[0]), terminal)
    elif not problems:
        message = f"It is not loaded. To load and try it, add --model {status['name']}."
        problems.append(("warning", Problem(message)))
    return list(dict.fromkeys(problems))


async def _compare(target: Ready, through: Endpoint, terminal: Terminal) -> list[RatedProblem]:
    alone = Endpoint.alone(target)
    first = await attempt(plain_prompt, alone)
    if first.error and first.error.status in (400, 404):
        return [("warning", _problem("It generates no text, as with an embedding model", first))]
    if first.verdict == "wrong":
        return [("fault", _problem("A plain prompt", first))]

    problems: list[RatedProblem] = []
    rows = [[Text(), plain(f"{target.profile.server.name} alone", "bold"), plain("through chatshim", "bold")]]
    for label, trial in trials_for(target):
        theirs, ours = await attempt(trial, alone), await attempt(trial, through)
        rows.append([plain(label), _marked(theirs), _marked(ours)])
        if ours.verdict == "wrong":
            problems.append(("fault", _problem(label, ours)))
        elif ours.error and ours.error.code == "no_chat_template":
            problems.append(("warning", Problem(ours.error.message, TEMPLATE_HINT)))
    terminal.gap()
    terminal.rows(rows)
    return problems


def _problem(label: str, outcome: Outcome) -> Problem:
    if outcome.error:
        return Problem(f"{label}: {outcome.error.message}", outcome.error.hint)
    return Problem(f"{label}: {outcome.text}.")


def _marked(outcome: Outcome) -> Text:
    mark, style = _MARKS[outcome.verdict]
    return plain(f"{mark} {outcome.text}", style)


def _show_problems(problems: list[RatedProblem], terminal: Terminal) -> None:
    for kind, (message, hint) in problems:
        rows = [(plain(kind, f"bold {_COLOURS[kind]}"), plain(message))]
        if hint:
            rows.append((plain("config", "dim"), plain(hint, "cyan")))
        terminal.gap()
        terminal.rows(rows)
