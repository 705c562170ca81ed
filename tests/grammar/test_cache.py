from contextlib import suppress
from functools import partial

import pytest

from chatshim.concurrency.deferral import Deferred, deferring
from chatshim.grammar import SchemaError, compile_choice, compile_schema
from chatshim.grammar.cache import Cache


def is_cached(compile_it):
    try:
        with suppress(SchemaError):
            deferring({}, compile_it)
    except Deferred:
        return False
    return True


def is_compiled(schema, **options):
    return is_cached(partial(compile_schema, schema, **options))


def test_a_schema_is_compiled_once_for_each_order_of_keys_and_setting():
    schema = {"properties": {"once": {}, "only": {}}}
    assert not is_compiled(schema)
    assert compile_schema(schema) is compile_schema({"properties": {"once": {}, "only": {}}})
    assert is_compiled(schema)
    assert not is_compiled(schema, extra_keys=True)
    assert not is_compiled({"properties": {"only": {}, "once": {}}})


def test_a_refusal_is_remembered():
    schema = {"enum": [], "title": "remembered"}
    for known in (False, True):
        assert is_compiled(schema) == known
        with pytest.raises(SchemaError):
            compile_schema(schema)


@pytest.mark.parametrize("bound", [{"entries": 2}, {"weight": 45}])
def test_the_least_recently_used_goes_first(bound):
    cache = Cache(**bound)
    for letter in "abac":
        cache.get(compile_choice, [letter])
    assert [is_cached(partial(cache.get, compile_choice, [letter])) for letter in "abc"] == [
        True,
        False,
        True,
    ]
