import pytest

from chatshim.json_values import follow_pointer, json_members, json_pointer, walk_json

DOCUMENT = {"a/b": [{"~": "text"}, (1,)], "": None}


def test_every_value_and_member_is_visited_outermost_first():
    assert walk_json(DOCUMENT) == [DOCUMENT, DOCUMENT["a/b"], None, {"~": "text"}, (1,), "text", 1]
    assert list(json_members(DOCUMENT)) == [*DOCUMENT.items(), ("~", "text")]


def test_depth_is_no_limit():
    value = []
    for _ in range(5000):
        value = [value]
    assert len(walk_json(value)) == 5001


@pytest.mark.parametrize(("keys", "target"), [((), DOCUMENT), (("",), None), (("a/b", 0, "~"), "text")])
def test_a_pointer_leads_through_its_keys(keys, target):
    path = follow_pointer(DOCUMENT, json_pointer(*keys))
    assert (len(path), path[-1]) == (len(keys) + 1, target)


@pytest.mark.parametrize("pointer", ["/b", "/a~1b/2", "/a~1b/x", "/a~1b/0/~0/0", "//a"])
def test_a_pointer_that_leads_nowhere_is_a_lookup_error(pointer):
    with pytest.raises(LookupError):
        follow_pointer(DOCUMENT, pointer)
