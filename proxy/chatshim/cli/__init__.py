"""The `chatshim` command line: each command's options, input and printed output."""

import sys

from chatshim.cli.commands import app
from chatshim.errors import ConfigError
from chatshim.runtime.process import fill_standard_descriptors


def main() -> None:
    fill_standard_descriptors()
    try:
        app(prog_name="chatshim")
    except ConfigError as error:
        sys.exit("\n".join(f"chatshim: {line}" for line in str(error).splitlines()))
