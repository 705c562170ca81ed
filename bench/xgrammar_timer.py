"""Times xgrammar for `bench.masks`, which runs this file as a script in vLLM's environment."""

import json
import sys
import time

import xgrammar

ROUNDS = 3
LONGEST_TOKEN = 32


class Timer:
    def __init__(self, tokens):
        info = xgrammar.TokenizerInfo(tokens, xgrammar.VocabType.BYTE_LEVEL)
        self.ids = {piece: token_id for token_id, piece in enumerate(info.decoded_vocab)}
        self.compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=False)
        self.mask = xgrammar.allocate_token_bitmask(1, len(tokens))

    def tokenize(self, text):
        """Takes the longest token each time, which is close to what a model writes."""
        rest = text.encode()
        while rest:
            piece = next(rest[:size] for size in range(LONGEST_TOKEN, 0, -1) if rest[:size] in self.ids)
            yield self.ids[piece]
            rest = rest.removeprefix(piece)

    def once(self, method, source, ids):
        start = time.process_time()
        grammar = getattr(self.compiler, method)(source)
        compiled = time.process_time()
        matcher = xgrammar.GrammarMatcher(grammar)
        for token_id in ids:
            matcher.fill_next_token_bitmask(self.mask)
            if not matcher.accept_token(token_id):
                return None
        return compiled - start, (time.process_time() - compiled) / len(ids)

    def compare(self, text, grammars, rounds=ROUNDS):
        """Returns each grammar's best seconds to compile and per token, or None if one refuses the text."""
        ids = list(self.tokenize(text))
        try:
            results = [[self.once(*grammar, ids) for grammar in grammars] for _ in range(rounds)]
        except RuntimeError:
            return None
        if None in results[0]:
            return None
        return [list(map(min, zip(*times, strict=True))) for times in zip(*results, strict=True)]


if __name__ == "__main__":
    job = json.load(sys.stdin)
    timer = Timer(job["tokens"])
    json.dump([timer.compare(*case) for case in job["cases"]], sys.stdout)
