"""Tokenizes locally, from a GGUF model's metadata, for servers that cannot. Every call here blocks."""

from typing import TYPE_CHECKING, Any

from chatshim.markers import MARKER

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
"""GGUF's token types."""

_SUFFIX = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACE = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = f"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_LLAMA3 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}"
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_QWEN35 = rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACE}"
_PUNCTUATION = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPLITS = {
    **dict.fromkeys(("gpt-2", "phi-2", "olmo", "mpt"), (_GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r"), (r"\p{N}", _GPT2)),
    **dict.fromkeys(("llama3", "llama-bpe", "dbrx", "glm4", "chatglm-bpe"), (_LLAMA3,)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), (_QWEN2,)),
    **dict.fromkeys(
        ("gpt-4o", "llama4"), (rf"{_CASED_WORD}{_SUFFIX}?|\p{{N}}{{1,3}}|{_PUNCTUATION}|{_SPACE}",)
    ),
    "qwen35": (_QWEN35,),
    "tekken": (rf"{_CASED_WORD}|\p{{N}}|{_PUNCTUATION}|{_SPACE}",),
}
"""The patterns by which each `tokenizer.ggml.pre` splits a text into words, one after the other."""
_WHOLE_WORDS_FIRST = ("llama3", "llama-bpe", "tekken")


def special_tokens(metadata: dict[str, Any]) -> dict[str, int]:
    """Returns the ids of the control tokens, and of the added tokens that have the shape of a marker."""
    return {
        text: token
        for token, text, kind in _added_tokens(metadata)
        if text.strip() and (kind != _USER_DEFINED or MARKER.fullmatch(text))
    }


def control_tokens(metadata: dict[str, Any]) -> frozenset[str]:
    return frozenset(text for _, text, kind in _added_tokens(metadata) if kind == _CONTROL)


def build_tokenizer(metadata: dict[str, Any]) -> "Tokenizer | None":
    """Returns a tokenizer that adds no BOS, or None if the model's kind of tokenizer is unknown."""
    from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

    kind, pre, tokens = (metadata.get(f"tokenizer.ggml.{key}") for key in ("model", "pre", "tokens"))
    ids = {text: token for token, text in enumerate(tokens or ())}
    if kind == "gpt2" and pre in _SPLITS:
        merges = _listed_merges(metadata, ids)
        tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=pre in _WHOLE_WORDS_FIRST))
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _SPLITS[pre]]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
        tokenizer.decoder = decoders.ByteLevel()
    elif kind in ("llama", "gemma4"):
        merges = _scored_merges(metadata, ids) if kind == "llama" else _listed_merges(metadata, ids)
        tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
        prefix = int(metadata.get("tokenizer.ggml.add_space_prefix", kind == "llama"))
        spaces = [normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(spaces)
        steps = [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", prefix),
        ]
        tokenizer.decoder = decoders.Sequence(steps)
    else:
        return None
    tokenizer.add_tokens([AddedToken(text, normalized=False) for _, text, _ in _added_tokens(metadata)])
    return tokenizer


def _added_tokens(metadata: dict[str, Any]) -> list[tuple[int, str, int]]:
    """Returns the id, text and type of each token that is matched before a text is split into words."""
    texts, kinds = (metadata.get(f"tokenizer.ggml.{key}") or () for key in ("tokens", "token_type"))
    typed = enumerate(zip(texts, kinds, strict=False))
    return [(token, text, kind) for token, (text, kind) in typed if _UNKNOWN <= kind <= _USER_DEFINED]


def _listed_merges(metadata: dict[str, Any], ids: dict[str, int]) -> list[tuple[str, str]]:
    pairs = (merge.partition(" ")[::2] for merge in metadata.get("tokenizer.ggml.merges") or ())
    return [(left, right) for left, right in pairs if left in ids and right in ids and left + right in ids]


def _scored_merges(metadata: dict[str, Any], ids: dict[str, int]) -> list[tuple[str, str]]:
    """Returns SentencePiece's merges: it joins first the neighbours whose token has the best score."""
    scores = metadata.get("tokenizer.ggml.scores") or ()
    ranked = sorted(zip(metadata["tokenizer.ggml.tokens"], scores, strict=False), key=lambda pair: -pair[1])
    pairs = ((text[:at], text[at:]) for text, _ in ranked for at in range(1, len(text)))
    return [(left, right) for left, right in pairs if left in ids and right in ids]
