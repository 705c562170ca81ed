"""The benchmark's scorer, on a task written for these tests."""

import pytest

from bench.accuracy import RUNS, is_right
from bench.bfcl import Task, openai_function

BOOK = openai_function(
    {
        "name": "hotel.book",
        "parameters": {
            "type": "dict",
            "properties": {
                "city": {"type": "string"},
                "nights": {"type": "integer"},
                "budget": {"type": "float"},
                "guests": {"type": "array", "items": {"type": "dict"}},
            },
            "required": ["city"],
        },
    }
)
NEW_YORK = {"city": ["New York"], "nights": [1], "budget": [90.0, ""], "guests": [[{"age": [7, 8]}], ""]}
RIGHT = {"city": "New York", "nights": 1}


def task(*accepted):
    return Task("id", "category", [], {"hotel_book": BOOK}, [("hotel_book", one) for one in accepted])


@pytest.mark.parametrize(
    ("arguments", "is_solved"),
    [
        (RIGHT, True),
        (RIGHT | {"city": "new-york."}, True),
        (RIGHT | {"budget": 90}, True),
        (RIGHT | {"guests": [{"age": 8}]}, True),
        (RIGHT | {"city": "York"}, False),
        (RIGHT | {"nights": 1.0}, False),
        (RIGHT | {"nights": True}, False),
        (RIGHT | {"nights": "1"}, False),
        (RIGHT | {"budget": ""}, False),
        (RIGHT | {"guests": [{}]}, False),
        (RIGHT | {"guests": []}, False),
        (RIGHT | {"pets": 1}, False),
        ({"city": "New York"}, False),
        ([], False),
    ],
)
def test_arguments_must_have_accepted_values_and_types(arguments, is_solved):
    assert task(NEW_YORK).is_solved_by([("hotel_book", arguments)]) == is_solved


def test_each_expected_call_is_made_once_in_any_order():
    both = task(NEW_YORK, {"city": ["Oslo"]})
    first, second = ("hotel_book", RIGHT), ("hotel_book", {"city": "Oslo"})
    assert both.is_solved_by([second, first])
    for calls in [first], [first, first], [first, second, second], [first, ("other", second[1])]:
        assert not both.is_solved_by(calls)


@pytest.mark.parametrize(
    ("content", "is_solved"),
    [
        ("No tool fits.", True),
        ("<tool_call>[]</tool_call>", True),
        ('<tool_call>[{"name": "hotel_book", "arguments": {}}]</tool_call>', False),
        ('<tool_call>[{"name": "hotel_', False),
    ],
)
def test_an_irrelevant_task_is_solved_by_calling_nothing(content, is_solved):
    reply = {"choices": [{"message": {"content": content}}]}
    assert is_right(RUNS["tools-alone"], task(), reply) == is_solved


def test_an_error_solves_nothing():
    assert not is_right(RUNS["tools"], task(), {"error": {}})
