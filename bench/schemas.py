"""Compile time and coverage on a corpus of schemas with valid and invalid instances.

Run `python -m bench.schemas [--judge]`. With `--judge`, xgrammar (from the vLLM test environment) reads
each instance with the GBNF. It exits with 1 if the median compilation takes 2 ms of CPU or more.
"""

import statistics
import sys
import time
from contextlib import suppress

from chatshim.grammar import SchemaError, compile_schema
from tests.grammar import corpus
from tests.grammar.oracle import judge

MAX_MEDIAN = 0.002
REPEATS = 20


def seconds(work, *arguments, **options):
    start = time.process_time()
    with suppress(SchemaError):
        work(*arguments, **options)
    return time.process_time() - start


def timing(extra_keys):
    first, again = [], []
    for row in corpus.rows():
        runs = [seconds(compile_schema, row["schema"], extra_keys=extra_keys) for _ in range(1 + REPEATS)]
        first.append(runs[0])
        again.append(statistics.median(runs[1:]))
    cuts = statistics.quantiles(first, n=100)
    print(
        f"extra_keys={extra_keys}: median {cuts[49] * 1e3:.2f} ms, 90% {cuts[89] * 1e3:.0f} ms, "
        f"slowest {max(first):.1f} s; repeated, median {statistics.median(again) * 1e6:.1f} µs"
    )
    return cuts[49]


def coverage():
    pairs = corpus.compiled()
    verdicts = judge([(s.grammar.gbnf, [text for text, _ in corpus.instances(row)]) for row, s in pairs])
    counts = dict.fromkeys(("compile", "exact", "judge every instance right"), 0)
    for (row, schema), accepted in zip(pairs, verdicts, strict=True):
        judged = list(zip(corpus.instances(row), accepted, strict=True))
        counts["compile"] += 1
        counts["exact"] += not schema.relaxed
        counts["judge every instance right"] += all(valid == verdict for (_, valid), verdict in judged)
        for (text, valid), verdict in judged:
            if (schema.find_error(text) is None) != valid:
                print(f"{row['name']}: validation disagrees; valid={valid}, the grammar accepts={verdict}")
    plain = []
    for row, _ in pairs:
        with suppress(SchemaError):
            plain.append(compile_schema(row["schema"]))
    printed = [schema for schema in plain if schema.grammar.has_regex]
    counts["have a regex, without extra_keys"] = len(printed)
    counts["have one as strict as the GBNF"] = sum(not schema.grammar.regex_is_looser for schema in printed)
    for name, count in counts.items():
        print(f"{count} of {len(corpus.rows())} ({count / len(corpus.rows()):.1%}) {name}")


if __name__ == "__main__":
    compile_schema({"title": "the first compilation imports the validator"})
    median = timing(extra_keys=False)
    timing(extra_keys=True)
    if "--judge" in sys.argv:
        coverage()
    sys.exit(median >= MAX_MEDIAN)
