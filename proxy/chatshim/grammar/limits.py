"""The limits on what a constraint may cost, and the errors for one that is malformed or costs more."""

from chatshim.concurrency.interrupts import checkpoint

MAX_BYTES = 2_000_000
"""The largest schema, as compact JSON, and the largest grammar that a client may send."""

MAX_DEPTH = 128
"""The deepest nesting of arrays and objects in a schema or a reply, and of groups in a grammar."""

MAX_STEPS = 3_000_000
"""The most work that one compilation may do. A step takes about a microsecond."""

_STEPS_BETWEEN_CHECKPOINTS = 1000

MAX_GBNF_BYTES = 4_000_000

MEMORY_PER_WEIGHT = 20
"""About how many bytes of Python objects are kept for each byte of source or of grammar."""

UNREACHABLE = 1_000_000_000
"""No reply has this many characters or items, so an upper bound from here on is no bound."""


class SchemaError(ValueError):
    """A schema, pattern or grammar that is malformed, matches nothing or is over a limit."""


class TooLarge(Exception):
    """One part has no exact grammar of a reasonable size. The caller falls back on a looser one."""


class Budget:
    """Counts the steps of a compilation, so that no input can make it run without end."""

    def __init__(self, steps: int = MAX_STEPS, whole: "Budget | None" = None) -> None:
        self.steps = steps
        self.whole = whole
        self._next_checkpoint = steps

    def part(self, steps: int) -> "Budget":
        """Returns a budget for optional work, which draws on this one and raises TooLarge when spent.

        It never takes the last half of `MAX_STEPS`, which is kept for the work that must be done.
        """
        return Budget(min(steps, self.steps - MAX_STEPS // 2), self)

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.whole:
            self.whole.spend(steps)
            if self.steps < 0:
                raise TooLarge
        elif self.steps < 0:
            raise SchemaError(f"#: it expands too far, past the limit of {MAX_STEPS:,} compilation steps")
        elif self.steps < self._next_checkpoint:
            self._next_checkpoint = self.steps - _STEPS_BETWEEN_CHECKPOINTS
            checkpoint()
