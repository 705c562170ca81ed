"""The `chatshim` command."""

import sys

from chatshim.errors import ConfigError


def main() -> None:
    from chatshim.cli.commands import app  # workers import this package, and have no use for typer

    try:
        app(prog_name="chatshim")
    except ConfigError as error:
        sys.exit("\n".join(f"chatshim: {line}" for line in str(error).splitlines()))
