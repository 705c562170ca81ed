"""The grammar of JSON's punctuation and whitespace, and of values that no schema constrains."""

from chatshim.grammar.ir.nodes import NOTHING, Node, Rule, choice, one_of, optional, repeat, sequence
from chatshim.grammar.json_schema.numbers import NUMBER
from chatshim.grammar.json_schema.strings import STRING

MAX_INDENT = 40

# xgrammar tries every token that starts with a space at each place where an indent may end. Counted in
# fours, the same indents have 5 such places and not 41.
_BLANK = one_of(" \t")
_INDENT = sequence(repeat(sequence(*[_BLANK] * 4), 0, MAX_INDENT // 4 - 1), repeat(_BLANK, 0, 4))

SPACE = Rule(
    "space",
    optional(choice(" ", sequence("\n", optional("\n"), _INDENT))),
    optional(" "),
    is_compact=True,
)
COMMA = sequence(",", SPACE)
COLON = sequence(":", optional(" "))


def enclosed(brackets: str, content: Node, *, may_be_empty: bool) -> Node:
    filled = sequence(content, SPACE)
    return sequence(brackets[0], SPACE, optional(filled) if may_be_empty else filled, brackets[1])


def separated(item: Node, low: int = 1, high: int | None = None) -> Node:
    """Returns one or more items with commas between them."""
    if high == 0:
        return NOTHING
    return sequence(item, repeat(sequence(COMMA, item), max(low - 1, 0), None if high is None else high - 1))


def _free_form(name: str, brackets: str, item: Node) -> Rule:
    """Returns any object or array. Its looser form has optional commas, so a regex holds the item once."""
    loose = enclosed(brackets, repeat(sequence(item, optional(COMMA))), may_be_empty=False)
    return Rule(name, enclosed(brackets, separated(item), may_be_empty=True), looser=loose)


VALUE = Rule("value")
OBJECT = _free_form("object", "{}", sequence(STRING, COLON, VALUE))
ARRAY = _free_form("array", "[]", VALUE)
VALUE.body = choice(OBJECT, ARRAY, STRING, NUMBER, "true", "false", "null")
