import json
import logging

import pytest

from chatshim.config import config_for_url
from chatshim.logs.formats import FORMATTERS
from chatshim.runtime.startup_report import announce

FORGERY = "a\n2030-01-01T00:00:00Z info \x1b[2Jb\r"
RECORD = logging.makeLogRecord({"msg": FORGERY, "levelname": "ERROR", "created": 0})


def test_a_message_cannot_forge_a_text_entry():
    assert FORMATTERS["text"].format(RECORD).split("\n") == [
        "1970-01-01T00:00:00Z error a",
        r"    2030-01-01T00:00:00Z info \x1b[2Jb\r",
    ]


def test_a_json_entry_is_one_line():
    [line] = FORMATTERS["json"].format(RECORD).splitlines()
    assert json.loads(line) == {"time": "1970-01-01T00:00:00Z", "level": "error", "message": FORGERY}


@pytest.mark.parametrize(
    ("host", "keys", "base", "warned"),
    [
        ("127.0.0.1", [], "127.0.0.1", False),
        ("0.0.0.0", [], "127.0.0.1", True),
        ("::", [], "[::1]", True),
        ("0.0.0.0", ["k"], "127.0.0.1", False),
    ],
)
def test_the_base_url_is_usable_and_an_open_door_is_pointed_out(caplog, host, keys, base, warned):
    caplog.set_level(logging.INFO, "chatshim")
    announce(config_for_url("http://a").model_copy(update={"api_keys": keys}), host, 9)
    assert f"http://{base}:9/v1" in caplog.text
    assert ("Set api_keys" in caplog.text) == warned
