"""CPU time of the reply readers: per streamed token, and against the size of an argument.

Run `python bench/parsers.py`. It exits with 1 if 1 MB costs over 12 times what 100 kB does.
"""

import json
import sys
import time
from functools import partial

from chatshim.parsers import detect_format
from chatshim.request import Tool, ToolCall
from chatshim.templates import ChatFormat, Template

MAX_RATIO = 12
SIZES = (100_000, 1_000_000)
ROUNDS = 3
FAMILIES = ("hermes", "deepseek-v3.1", "qwen-coder", "lfm", "gemma", "harmony")
CHAT = ChatFormat(Template("{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}", name="b"))
TOOLS = [Tool({"name": "save", "parameters": {"type": "object", "properties": {"body": {"type": "string"}}}})]
PROSE = [
    "The",
    " tide",
    " at",
    " Brest",
    " turns",
    " at",
    " 14",
    ":",
    "05",
    ",",
    " so",
    " leave",
    " now",
    ".\n\n",
]
LINE = 'if (a < b) { print("tide"); }\n'


def format_of(family):
    thoughts = "harmony" if family == "harmony" else "think"
    return detect_format(CHAT, tool_format=family, reasoning_format=thoughts)


def seconds(form, thinking, pieces):
    start = time.process_time()
    reader = form.parser(thinking, TOOLS)
    for piece in pieces:
        reader.feed(piece)
    reader.close()
    return time.process_time() - start


def tokens(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def call(form, size):
    body = LINE * (size // len(LINE))
    return form.notation.write_calls([ToolCall("a1b2c3d4e", "save", json.dumps({"body": body}))])


def repeated(text, size):
    return text * (size // len(text))


def growth(form, make, cut):
    """The best times at both sizes. They alternate, so that a busy spell slows both."""
    inputs = [cut(make(size)) for size in SIZES]
    rounds = [[seconds(form, "possible", pieces) for pieces in inputs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main():
    hermes = format_of("hermes")
    prose = PROSE * 10_000
    for label, thinking in (("text", "closed"), ("thoughts", "open")):
        best = min(seconds(hermes, thinking, prose) for _ in range(ROUNDS))
        print(f"{label}: {best / len(prose) * 1e6:.2f} µs a token")
    empty = sum(seconds(hermes, "possible", []) for _ in range(10_000)) / 10_000
    print(f"making and closing a reader: {empty * 1e6:.1f} µs\n")

    cases = [(f"{name} argument", format_of(name), partial(call, format_of(name))) for name in FAMILIES]
    cases += [
        ("false starts", hermes, partial(repeated, '<tool_call>{"arguments": {"a": "b"}} and so on, ')),
        ("only space", hermes, partial(repeated, " \n")),
    ]
    print(f"{'ms of CPU':<24}{'fed':<10}{'100 kB':>8}{'1 MB':>8}{'ratio':>7}")
    worst = 0.0
    for label, form, make in cases:
        for fed, cut in (("whole", lambda text: [text]), ("4 chars", tokens)):
            small, large = growth(form, make, cut)
            worst = max(worst, large / small)
            print(f"{label:<24}{fed:<10}{small * 1e3:>8.1f}{large * 1e3:>8.1f}{large / small:>7.1f}")
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
