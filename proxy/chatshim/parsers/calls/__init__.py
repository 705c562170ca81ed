"""Reads the tool calls of every model family with one lenient parser.

A call is a head that names the tool, then arguments, then closing markup. Models often damage the markup, so
tags are known only by their role and any number of them is skipped. Names and values are never guessed:
a call in which they are uncertain is reported as unreadable.

`finder` decides where calls start, and `parser` reads them from there: the head with `heads`, and the
arguments with `values` (JSON and code) or `tagged_arguments` (raw text between tags).
"""
