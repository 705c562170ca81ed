"""Writers of the intermediate representation in the dialects that servers take: GBNF, Lark and regex."""

QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
"""The signs that every dialect has for these bounds of a repeat."""
