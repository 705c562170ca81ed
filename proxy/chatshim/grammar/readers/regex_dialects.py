"""Rewrites a regular expression so that the grammar and the validator read it in the same way.

Clients write for JavaScript without its `u` flag, for Python and for Rust. jsonschema-rs refuses some
of those dialects' syntax, and gives some of it a meaning of its own.
"""

import re

_ESCAPE = r"\\[pPux]\{[^{}]{1,60}\}|\\[pP][A-Z]|\\."
_POSIX_NAME = r"\[:[a-z]{4,6}:\]"
# A first `]` is a member, as in Python, where ECMA-262 would leave the next one unmatched.
_FIRST_BRACKET = r"\](?=(?:\\.|[^\[\]\\])*+\])"
_TOKEN = re.compile(
    rf"\[(?P<negation>\^?)(?P<members>(?:{_FIRST_BRACKET})?(?:{_POSIX_NAME}|\\.|[^\]])*+)(?P<end>\]?)"
    r"|\(\?(?P<on>[imsu]*+)(?:-(?P<off>[imsu]++))?[:)]"
    r"|\(\?P=(?P<name>\w++)\)"
    r"|\{(?:[0-9]++,?[0-9]*+|(?P<most>,[0-9]++))\}"
    rf"|{_ESCAPE}|\(\?P<|[.(){{}}]",
    re.DOTALL,
)
_MEMBER = re.compile(rf"{_POSIX_NAME}|{_ESCAPE}|.", re.DOTALL)
_SET = re.compile(r"\\[dwsDWSpP]|\[:")

_OUTSIDE = {r"\a": r"\x07", r"\A": "^", r"\Z": "$", r"\z": "$", "(?P<": "(?<", "{": r"\{", "}": r"\}"}
_INSIDE = {
    "]": r"\]",
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:ascii:]": r"\x00-\x7f",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r" \t-\r",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9A-Fa-f",
}


def standard(pattern: str) -> str:
    """Returns the pattern in the syntax that both read alike. A malformed one stays malformed."""
    dot_takes_all = [False]  # for each open group

    def rewritten(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("["):
            return f"[{found['negation']}{_members(found['members'])}{found['end']}"
        if found["name"]:
            return rf"\k<{found['name']}>"
        if found["most"]:
            return f"{{0{found['most']}}}"
        if text == "." and dot_takes_all[-1]:
            return r"[\s\S]"
        if text.startswith("("):
            is_on = (dot_takes_all[-1] or "s" in (found["on"] or "")) and "s" not in (found["off"] or "")
            if text.endswith(")"):
                dot_takes_all.pop()
            dot_takes_all.append(is_on)
        elif text == ")" and len(dot_takes_all) > 1:
            dot_takes_all.pop()
        return _OUTSIDE.get(text) or _unescaped(text)

    return _TOKEN.sub(rewritten, pattern)


def _members(text: str) -> str:
    members = _MEMBER.findall(text)
    rewritten = [_INSIDE.get(member) or _unescaped(member) for member in members]
    for index in range(1, len(members) - 1):
        if members[index] == "-" and (_SET.match(members[index - 1]) or _SET.match(members[index + 1])):
            rewritten[index] = r"\-"
    return "".join(rewritten)


def _unescaped(token: str) -> str:
    """Drops a needless backslash. To Rust, `\\<` and `\\>` are word edges, and `\\é` is an error."""
    is_needless = len(token) == 2 and token[0] == "\\" and (token[1] in "<>" or not token.isascii())
    return token[1] if is_needless else token
