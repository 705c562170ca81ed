"""Ids that stay JSON text behave as a list of them would."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from chatshim.backends.token_ids import TokenIds

# Each is a part of another's digits.
RUNS = st.lists(st.sampled_from([0, 1, 2, 11, 12, 21, 121]), max_size=6)
seeded = settings(derandomize=True, max_examples=300, deadline=None)


@seeded
@given(RUNS, RUNS, st.sampled_from([None, 2]))
def test_ids_are_counted_joined_and_written_as_they_were_read(one, other, indent):
    ids = TokenIds.read(json.dumps(one, indent=indent).encode()) + TokenIds.of(other)
    assert (len(ids), [*ids], json.loads(bytes(ids.json))) == (len(one + other), one + other, one + other)


@seeded
@given(st.lists(RUNS, min_size=1, max_size=4))
def test_only_the_joints_are_taken_out(pieces):
    joint = [1, 12, 2]
    joined = [token for piece in pieces for token in joint + piece][len(joint) :]
    kept = TokenIds.of(joined).without(joint, [piece.count(1) for piece in pieces[:-1]])
    assert [*kept] == [token for piece in pieces for token in piece]
