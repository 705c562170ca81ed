"""The commands and their options. Each imports what it needs when it runs, so that all start quickly."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

RECORDED_REQUESTS = 200

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Url = Annotated[
    str | None,
    typer.Argument(metavar="[URL]", help="A llama.cpp, vLLM or TGI server, such as http://127.0.0.1:8080."),
]
ConfigPath = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", metavar="PATH", help="A YAML file, or a folder of them, instead of a URL."
    ),
]
TemplateSpec = Annotated[
    str | None,
    typer.Option(
        "--template",
        metavar="TEMPLATE",
        help="Without --config: a built-in template's name, a file, a model folder or hf:ORG/REPO.",
    ),
]
ModelName = Annotated[
    str | None, typer.Option("--model", "-m", metavar="NAME", help="The model, where there are several.")
]


class LogFormat(StrEnum):
    text = "text"
    json = "json"


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"chatshim {version('chatshim')}")
        raise typer.Exit


@app.callback()
def chatshim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A reverse proxy for llama.cpp, vLLM and TGI that gives the model exactly the right tokens."""


@app.command()
def serve(
    url: Url = None,
    config: ConfigPath = None,
    template: TemplateSpec = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to listen.", show_default="127.0.0.1:8090")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=256, help="Processes to run.", show_default="1")
    ] = None,
    log_format: Annotated[LogFormat | None, typer.Option(help="The log's form.", show_default="text")] = None,
    record: Annotated[
        bool, typer.Option("--record", help=f"Keep the last {RECORDED_REQUESTS} requests for the inspector.")
    ] = False,
) -> None:
    """Run the proxy. Options override the config file."""
    from chatshim.runtime.config_source import ConfigSource
    from chatshim.runtime.supervisor import serve

    options = {
        "listen": listen,
        "workers": workers,
        "log_format": log_format,
        "record": record and RECORDED_REQUESTS,
    }
    serve(ConfigSource(url, config, template, {key: value for key, value in options.items() if value}))


@app.command()
def explain(
    url: Url = None,
    request: Annotated[
        str | None,
        typer.Argument(metavar="[REQUEST.json]", help="A request's body. Without it, standard input."),
    ] = None,
    config: ConfigPath = None,
    template: TemplateSpec = None,
    model: ModelName = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system message.")] = None,
    user: Annotated[str | None, typer.Option(metavar="TEXT", help="A user message.")] = None,
    tokens: Annotated[bool, typer.Option("--tokens", help="Also list each token with its id.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print what /chatshim/explain returns.")] = False,
) -> None:
    """Show what the model would see for a request, and why. Nothing is generated.

    With --template and no URL, no server is needed.
    """
    from chatshim.cli.explain import explain, explain_without_server
    from chatshim.cli.request_file import read_request
    from chatshim.config import Limits
    from chatshim.errors import ConfigError
    from chatshim.runtime.config_source import ConfigSource

    if request is None and "://" not in (url or "") and (config or template):
        url, request = None, url
    if url is None and config is None:
        if template is None:
            raise ConfigError("give either a server's URL, --config PATH, or with no server --template NAME.")
        if tokens:
            raise ConfigError("--tokens needs a server's tokenizer. Give its URL, or --config PATH.")
        body = read_request(request, system, user, Limits().body_bytes)
        explain_without_server(template, body, as_json=as_json)
        return
    loaded = ConfigSource(url, config, template).load()
    body = read_request(request, system, user, loaded.limits.body_bytes) | ({"model": model} if model else {})
    explain(loaded, body, list_tokens=tokens, as_json=as_json)


@app.command()
def check(
    url: Url = None, config: ConfigPath = None, template: TemplateSpec = None, model: ModelName = None
) -> None:
    """Validate the config, and try each server alone and through chatshim. Exits with 1 on a fault."""
    from chatshim.cli.check import check
    from chatshim.runtime.config_source import ConfigSource

    check(ConfigSource(url, config, template).load(), model)


@app.command()
def schema() -> None:
    """Print the config file's JSON Schema, for editors."""
    from chatshim.config import editor_schema

    print(json.dumps(editor_schema(), indent=2))
