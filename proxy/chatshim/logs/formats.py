"""Formats the log's lines, as text or as one JSON object each, and connects `logging` to the writer."""

import json
import logging
import time
from functools import lru_cache

from chatshim.logs.writer import LOG_WRITER


def printable(text: str) -> str:
    """Returns the text with an escape for each character that a terminal would hide or act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def text_line(created: float, text: str) -> str:
    return f"{_timestamp(int(created))} {text}"


def json_line(created: float, level: str, message: str, **fields: object) -> str:
    return json.dumps({"time": _timestamp(int(created)), "level": level, "message": message, **fields})


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that they cannot pass for entries of their own.
        message = "\n    ".join(map(printable, record.message.split("\n")))
        return text_line(record.created, f"{record.levelname.lower()} {message}")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return json_line(record.created, record.levelname.lower(), record.getMessage(), **fields)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        LOG_WRITER.write([self.format(record)])


FORMATTERS = {"text": _TextFormatter(), "json": _JsonFormatter()}


def set_up_logging(log_format: str) -> None:
    """Sends chatshim's events, and its libraries' warnings, to standard error."""
    handler = _Handler()
    handler.setFormatter(FORMATTERS[log_format])
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("chatshim").setLevel(logging.INFO)
