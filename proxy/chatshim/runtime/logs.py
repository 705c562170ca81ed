"""The log of events, as text or as one JSON object a line."""

import json
import logging
import time

from chatshim.log_writer import LOG_WRITER


def printable(text: str) -> str:
    """With an escape for each character that a terminal would hide or act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _TextFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)
    default_time_format = "%Y-%m-%dT%H:%M:%SZ"
    default_msec_format = None

    def formatMessage(self, record: logging.LogRecord) -> str:
        # Indented, a later line cannot pass for an entry of its own.
        lines = map(printable, record.message.split("\n"))
        return f"{self.formatTime(record)} {record.levelname.lower()} " + "\n    ".join(lines)


class _JsonFormatter(_TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": self.formatTime(record),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        LOG_WRITER.write([self.format(record)])


FORMATTERS = {"text": _TextFormatter(), "json": _JsonFormatter()}


def set_up_logging(log_format: str) -> None:
    """Send chatshim's events, and its libraries' warnings, to standard error."""
    handler = _Handler()
    handler.setFormatter(FORMATTERS[log_format])
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("chatshim").setLevel(logging.INFO)
