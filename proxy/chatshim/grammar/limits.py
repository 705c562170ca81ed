"""What a constraint may cost, and the error for one that is bad or costs more."""

from chatshim.concurrency.interrupts import checkpoint

MAX_BYTES = 2_000_000
"""The size of a schema as compact JSON, or of a client's grammar."""

MAX_DEPTH = 128
"""Arrays and objects inside each other, in a schema or a reply; groups inside each other, in a grammar."""

MAX_STEPS = 3_000_000
"""The work of one compilation. A step takes about a microsecond."""

_STEPS_BETWEEN_CHECKPOINTS = 1000

MAX_GBNF_BYTES = 4_000_000

MEMORY_PER_WEIGHT = 20
"""About how many bytes of objects stand behind one byte of source or of grammar."""

UNREACHABLE = 1_000_000_000
"""No reply has this many characters or items, so an upper bound from here on is no bound."""


class SchemaError(ValueError):
    """A schema, pattern or grammar that is malformed, matches nothing or is over a limit."""


class TooLarge(Exception):
    """One part has no exact form of a reasonable size. Whoever asked for it settles for a looser one."""


class Budget:
    """Counts work, so that no input can run on. A part's budget also draws on the whole's."""

    def __init__(self, steps: int = MAX_STEPS, whole: "Budget | None" = None) -> None:
        self.steps = steps
        self.whole = whole
        self._next_checkpoint = steps

    def part(self, steps: int) -> "Budget":
        """A budget for optional work, which never takes the last half of the whole."""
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
