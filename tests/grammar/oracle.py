"""xgrammar as the judge of GBNF. It lives in vLLM's environment, where this file is run as a script."""

import json
import subprocess
import sys


def judge(cases):
    """For each pair of a grammar and texts, whether the grammar accepts each text."""
    from tests.servers.vllm import vllm_python

    command = [vllm_python(), "-I", __file__]
    return json.loads(
        subprocess.run(command, input=json.dumps(cases).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def serve():
    import xgrammar

    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1, cache_enabled=False)

    def verdicts(gbnf, texts):
        grammar = compiler.compile_grammar(gbnf)
        for text in texts:
            matcher = xgrammar.GrammarMatcher(grammar, terminate_without_stop_token=True)
            yield matcher.accept_string(text) and matcher.is_terminated()

    json.dump([list(verdicts(*case)) for case in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    serve()
