"""Models with a real tokenizer and next to no weights, for tests of what goes into llama.cpp."""

import contextlib
import json
from functools import cache

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

from tests.servers.llama import CURRENT, OLD, llama_server
from tests.servers.model import BOS_ID, EOS_ID, read_json, template_source

BUILDS = [pytest.param(CURRENT, marks=pytest.mark.llama), pytest.param(OLD, marks=pytest.mark.llama_old)]
WIDTH, SIZE = 32, 600
KIND = gguf.TokenType
SENTENCEPIECE = (
    {"<unk>": KIND.UNKNOWN, "<s>": KIND.CONTROL, "</s>": KIND.CONTROL}
    | {f"<0x{byte:02X}>": KIND.BYTE for byte in range(256)}
    | dict.fromkeys(["▁", *map(chr, range(33, 127)), "▁<", "▁/", "s>"], KIND.NORMAL)
)


@cache
def short_tokenizer():
    """The test model's first tokens, under the same ids."""
    whole = read_json("tokenizer.json")
    vocab = {piece: id for piece, id in whole["model"]["vocab"].items() if id < SIZE}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in whole["model"]["merges"])
    merges = [pair for pair in pairs if vocab.keys() >= {*pair, "".join(pair)}]
    return Tokenizer.from_str(
        json.dumps(whole | {"model": whole["model"] | {"vocab": vocab, "merges": merges}})
    )


def byte_pairs(out):
    tokenizer = short_tokenizer()
    pieces, added = [*map(tokenizer.id_to_token, range(SIZE))], tokenizer.get_added_tokens_decoder()
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_merges([" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]])
    out.add_bos_token_id(BOS_ID)
    out.add_eos_token_id(EOS_ID)
    out.add_add_bos_token(False)
    out.add_chat_template(template_source())
    return {piece: KIND.CONTROL if id in added else KIND.NORMAL for id, piece in enumerate(pieces)}


def sentencepiece(out):
    """It puts a space before each run of text."""
    out.add_tokenizer_model("llama")
    out.add_token_scores([0.0] * len(SENTENCEPIECE))
    return SENTENCEPIECE


def write_model(path, add_tokenizer):
    """One layer, which always answers "a"."""
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(4096)
    out.add_embedding_length(WIDTH)
    out.add_feed_forward_length(WIDTH)
    out.add_block_count(1)
    out.add_head_count(1)
    out.add_layer_norm_rms_eps(1e-5)
    pieces = add_tokenizer(out)
    out.add_token_list(list(pieces))
    out.add_token_types(list(pieces.values()))
    weights = {"token_embd": np.ones((len(pieces), WIDTH))}
    weights["output"] = np.array([[piece == "a"] * WIDTH for piece in pieces])
    weights |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(WIDTH))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        weights[f"blk.0.{name}"] = np.zeros((WIDTH, WIDTH))
    for name, weight in weights.items():
        out.add_tensor(f"{name}.weight", weight.astype(np.float32))
    with contextlib.closing(out):
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()


def hollow_llama(build, folder, add_tokenizer=byte_pairs, **options):
    write_model(folder / "hollow.gguf", add_tokenizer)
    return llama_server(build, flags=["--model", folder / "hollow.gguf"], **options)
