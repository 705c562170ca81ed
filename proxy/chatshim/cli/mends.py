"""The config line that mends a fault, found by the setting that its message names."""

import re

# The first pattern that a message matches decides. A line may repeat a part of the match.
_LINES = {
    r"Use (\w+: \w+)": r"\1",
    r"upstream_api_key": 'upstream_api_key: "${UPSTREAM_KEY}"',
    r"upstream_model to one of the server's models: (.+?)(,|\.$)": r"upstream_model: \1",
    r"Set (bos_token|eos_token)": r'\1: "<the token>"',
    r"set backend": "backend: llama.cpp  # or vllm, or tgi",
    r"other replicas": "upstream: [URL, URL]  # only servers of one and the same model",
    r"`template`|The template writes": "template: hf:ORG/REPO  # or a file, or a built-in name",
    r"cannot be reached|URL right|/v1/models|not JSON|not valid HTTP|expected form": (
        "upstream: http://HOST:PORT  # where the server listens; or start it"
    ),
}


def mend_for(message: str) -> str | None:
    """None for a fault of the server's own, such as a model that is still loading."""
    for pattern, line in _LINES.items():
        if match := re.search(pattern, message):
            return match.expand(line)
    return None
