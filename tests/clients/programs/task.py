"""What every program asks for."""

from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel

GREET, DESCRIBE, FORECAST = "Say hello.", "Describe Oslo.", "Weather in Oslo?"
ANSWER, ANSWER_AFTER_THOUGHT = "It is sunny.", "It is sunny, as I thought."
"""The scripted model gives the second if its reasoning came back to it."""

asked = []


class City(BaseModel):
    name: Literal["Oslo", "Bergen"]
    coastal: bool


def weather(city: Literal["Oslo"]) -> str:
    """Give the weather in a city."""
    asked.append(city)
    return "sunny"


@contextmanager
def calling_the_tool():
    asked.clear()
    yield
    assert asked, "The tool was not called."


@contextmanager
def reporting_the_failure():
    """The library must raise, and with the server's own words."""
    try:
        yield
    except Exception as error:
        assert "out of tea" in str(error), repr(error)
    else:
        raise AssertionError("A broken stream passed for a reply.")
