"""Converts a SmolLM2 model, of any size, to a q8_0 GGUF file, without torch."""

import json
import struct

import gguf
import numpy as np

from tests.servers.cache import cached
from tests.servers.model import MODEL, cache_name, model_folder, read_json

Q8 = gguf.GGMLQuantizationType.Q8_0
FILE = "smollm2.gguf"


def gguf_file(model=MODEL, *, with_template=True):
    name = cache_name(model) + ("-gguf" if with_template else "-gguf-no-template")
    return cached(name, lambda folder: convert(model, folder / FILE, with_template)) / FILE


def convert(model, path, with_template):
    folder = model_folder(model)
    config = json.loads((folder / "config.json").read_bytes())
    out = gguf.GGUFWriter(path, "llama")
    out.add_name(model.partition("/")[2])
    add_architecture(out, config)
    add_vocabulary(out, with_template)
    add_tensors(out, config, folder / "model.safetensors")
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def head_size(config):
    return config["hidden_size"] // config["num_attention_heads"]


def add_architecture(out, config):
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)
    out.add_vocab_size(config["vocab_size"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(head_size(config))


def add_vocabulary(out, with_template):
    """Every size has the test model's tokenizer and chat template."""
    tokenizer, settings = read_json("tokenizer.json"), read_json("tokenizer_config.json")
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in added:
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(ids, key=ids.get))
    out.add_token_types(kinds)
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(ids[settings["bos_token"]])
    out.add_eos_token_id(ids[settings["eos_token"]])
    out.add_unk_token_id(ids[settings["unk_token"]])
    out.add_pad_token_id(ids[settings["pad_token"]])
    out.add_add_bos_token(False)
    out.add_add_space_prefix(False)
    if with_template:
        out.add_chat_template(settings["chat_template"])


def add_tensors(out, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_tensors(path):
        target = names.get_name(name, try_suffixes=(".weight",))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = pair_rotary_rows(weight, head_size(config))
        if weight.ndim == 1:
            out.add_tensor(target, weight)
        else:
            out.add_tensor(target, gguf.quants.quantize(weight, Q8), raw_dtype=Q8)


def read_tensors(path):
    """Yield (name, float32 array). numpy has no bfloat16, which is the upper half of a float32."""
    raw = np.memmap(path, dtype=np.uint8, mode="r")
    (size,) = struct.unpack("<Q", raw[:8].tobytes())
    index = json.loads(raw[8 : 8 + size].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16", name
        start, end = (8 + size + offset for offset in entry["data_offsets"])
        upper_halves = raw[start:end].view("<u2").astype(np.uint32)
        yield name, (upper_halves << 16).view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(weight, size):
    """transformers rotates row i with row i + half of a head; llama.cpp rotates neighbours."""
    half = size // 2
    within = [row for i in range(half) for row in (i, i + half)]
    return weight[[base + row for base in range(0, len(weight), size) for row in within]]
