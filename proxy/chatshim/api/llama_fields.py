"""llama.cpp's own spellings of request fields, which clients written for that server send."""

from typing import Any

_BAN = -100


def standard_spelling(given: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields as OpenAI spells them. What is malformed stays as it is, for the check to name."""
    if given.keys().isdisjoint(("logit_bias", "n_cmpl", "n_probs", "n_predict")):
        return given
    fields = dict(given)
    if "logit_bias" in fields:
        fields["logit_bias"] = _bias_object(fields["logit_bias"])
    if "n_cmpl" in fields:
        fields["n"] = fields.pop("n_cmpl")
    if "messages" in fields:
        if count := fields.pop("n_probs", None):
            fields["top_logprobs"] = count
        if fields.get("n_predict") == 0:
            fields["n_predict"] = 1  # Its web page fills the cache so, and the server generates one token.
    return fields


def _bias_object(biases: Any) -> Any:
    """Biases may come as a list of pairs, and `false` bans a token."""
    if isinstance(biases, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in biases):
        biases = {str(token): bias for token, bias in biases}
    if not isinstance(biases, dict):
        return biases
    return {token: _BAN if bias is False else bias for token, bias in biases.items()}
