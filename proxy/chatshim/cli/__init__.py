"""The `chatshim` command."""

import os
import sys

from chatshim.errors import ConfigError


def main() -> None:
    _fill_standard_descriptors()
    from chatshim.cli.commands import app  # workers import this package, and have no use for typer

    try:
        app(prog_name="chatshim")
    except ConfigError as error:
        sys.exit("\n".join(f"chatshim: {line}" for line in str(error).splitlines()))


def _fill_standard_descriptors() -> None:
    """Opens the null device in place of a closed standard stream.

    Otherwise a socket would get that number: the log would be written to it, and libuv aborts on closing it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
