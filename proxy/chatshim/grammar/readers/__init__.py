"""Readers of regexes, GBNF and Lark, which turn their source text into the intermediate representation."""
