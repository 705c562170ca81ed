"""The search for the closest earlier prompt agrees with its plain definition."""

from os.path import commonprefix
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from chatshim.recording.divergence import compare
from chatshim.recording.recording import Generation

TEXT = st.text("a😀", min_size=1, max_size=6)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXT, st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5))
def test_the_prompt_diverges_where_the_longest_shared_start_ends(prompt, pairs):
    earlier = [SimpleNamespace(id=p + o, generations=[Generation(0, p, output=o)]) for p, o in pairs]
    shared = {each.id: len(commonprefix([prompt, each.id])) for each in earlier}  # noqa: RUF071
    longest = max(shared.values())
    extends = any(length == longest and length in (len(prompt), len(text)) for text, length in shared.items())

    report = compare(prompt, earlier)
    assert report.diverged_at == (None if extends else longest)
    assert shared[report.closest] == longest
