"""Writes the tables in docs/rules.md: `python -m tests.policy.rule_table`."""

from pathlib import Path

from chatshim.policy.rules import RULES

PAGE = Path(__file__).parents[2] / "docs/rules.md"
MARK = "python -m tests.policy.rule_table -->\n"


def table(title, rules):
    rows = "".join(f"| `{name}` | {meaning} |\n" for name, meaning in rules.items())
    return f"\n## {title}\n\n| Rule | Meaning |\n|---|---|\n{rows}"


def generated():
    """The text that the page should have."""
    prose = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return prose + MARK + "".join(table(title, rules) for title, rules in RULES.items())


if __name__ == "__main__":
    PAGE.write_text(generated(), encoding="utf-8")
