"""Runs a command that ends by itself, in this process, as `main` does."""

import io
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from chatshim.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


def chatshim(*arguments, stdin=b""):
    out, err = io.StringIO(), io.StringIO()
    root, own = logging.getLogger(), logging.getLogger("chatshim")
    level = own.level
    with (
        patch.multiple(
            sys, argv=["chatshim", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin))
        ),
        patch.multiple(root, handlers=[], level=root.level),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            if isinstance(stop.code, str):
                return Ran(1, out.getvalue(), f"{err.getvalue()}{stop.code}\n")
            return Ran(stop.code, out.getvalue(), err.getvalue())
        finally:
            own.setLevel(level)
            logging.captureWarnings(False)
