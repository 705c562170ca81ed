"""Prints for people. No text is read as markup, and none reaches the terminal as a control sequence."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from chatshim.logs.formats import printable

UNWRAPPED = 10_000
"""The width of a file or a pipe, in which a line is better left whole."""


def plain(text: str, style: str = "") -> Text:
    return Text("\n".join(map(printable, text.split("\n"))), style)


class Terminal:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = Console(width=None if sys.stdout.isatty() else UNWRAPPED)
        self._is_blank = True

    def gap(self) -> None:
        if not self._is_blank:
            self._console.line()

    def heading(self, title: str, note: str = "", style: str = "bold") -> None:
        self.gap()
        self.verbatim(Text.assemble((printable(title), style), (printable(note and f"  {note}"), "dim")))

    def verbatim(self, text: Text) -> None:
        """Prints text with no indent and no added line break, so that it can be copied."""
        self._is_blank = False
        self._console.print(text, soft_wrap=True)

    def rows(self, rows: Iterable[Sequence[Text]]) -> None:
        table = Table.grid(padding=(0, 2))
        for row in rows:
            table.add_row(*row)
        for column in table.columns:
            column.overflow = "fold"
        for line in self._console.render_lines(Padding.indent(table, 2), pad=False):
            text = Text.assemble(*((part.text, part.style or "") for part in line))
            text.rstrip()
            self.verbatim(text)
