"""Puppets: tiny GGUF models with a real vocabulary and template, whose weights make them write a script.

Real llama.cpp tokenizes, constrains, stops and parses a puppet as it would a full-size model of its family.

    qwen = FAMILIES["qwen"]
    answer = qwen.script(reasoning=["Hm"], text=["High", " tide"])
    call = qwen.script(call=("tides", {"port": "Brest"}))
    with puppet_server(qwen, [answer, call], LATEST) as server:
        body = {"messages": [...], **server.playing(call)}

Each piece of a script is one token, and the next token depends on the last one. Where scripts branch the
earliest wins, and the model falls back on a later one if a grammar forbids that. A piece that follows itself
loops until something stops it. One that comes again later in its script, as markers do, is told apart by the
piece before it. The prompt's last token must not be a piece.
"""

import contextlib
import struct
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
from gguf import GGUFValueType, TokenType

from tests.servers.llama import CURRENT, llama_server
from tests.servers.process import Server

AXES = 64
"""Each piece takes one axis of the embedding. All other tokens share the first, and the last is always 1."""
WIDTH = 2 * AXES
"""The hidden state holds the axes of the last token, then those of the token before it."""
WEIGHT, WEIGHT_STEP = 8, 0.25
"""The output weight of a piece's first successor, and how much less each later one gets."""
CONTEXT_WEIGHT = 2
"""What the token before a repeated piece adds to the successor that belongs there."""
BIAS = 20
"""A logit is 6.5 times its weight, so this lifts one successor above the rest, but no other token."""
ROPE_BASE = 10_000

NUMBER_FORMATS = dict(zip([0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12], "BbHhIif?Qqd", strict=True))
BYTE_CHARACTERS = gguf.vocab.bytes_to_unicode()


@dataclass(frozen=True)
class PuppetServer(Server):
    piece_ids: dict[str, int] = field(default_factory=dict)

    def playing(self, *scripts):
        """The request fields that make the puppet prefer these of its scripts to the others."""
        bias = {str(self.piece_ids[piece]): BIAS for script in scripts for piece in script}
        return {"temperature": 0, "logit_bias": bias}


@contextlib.contextmanager
def puppet_server(family, scripts, build=CURRENT, **options):
    """Run llama.cpp on a puppet of a `Family`. The options, such as `template`, are `llama_server`'s."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "puppet.gguf")
        piece_ids = write_puppet(model, family, scripts)
        with llama_server(build, model=model, **options) as server:
            yield PuppetServer(**vars(server), piece_ids=piece_ids)


def write_puppet(path, family, scripts):
    """Write the GGUF file, and return the token id of each piece."""
    vocabulary = Vocabulary(family)
    piece_ids = {piece: vocabulary.piece_id(piece) for script in scripts for piece in script}
    size = len(vocabulary.tokens)
    embedding, output = script_weights([[piece_ids[piece] for piece in script] for script in scripts], size)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(size)
    writer.add_context_length(32768)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_chat_template(family.template)
    vocabulary.write(writer)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name, matrix in previous_token_attention().items():
        writer.add_tensor(f"blk.0.attn_{name}.weight", matrix)
    for name in ("ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return piece_ids


def script_weights(scripts, vocabulary_size):
    """The embedding and output matrices that lead from each token of a script to the next."""
    embedding, output = np.zeros((2, vocabulary_size, WIDTH), np.float16)
    embedding[:, [0, AXES - 1]] = 1
    axes, successors = {None: 0}, Counter()
    for script in scripts:
        for last, following in zip([None, *script], script, strict=False):
            if last not in axes:
                axes[last] = len(axes)
                assert len(axes) < AXES, "the scripts have too many pieces"
                embedding[last, [0, axes[last]]] = 0, 1
            if not output[following, axes[last]]:
                output[following, axes[last]] = WEIGHT - WEIGHT_STEP * successors[last]
                successors[last] += 1
        for before, last, following in zip([None, *script], script, script[1:], strict=False):
            if script.count(last) > 1 and last not in (before, following):
                output[following, AXES + axes[before]] = CONTEXT_WEIGHT
    return embedding, output


def previous_token_attention():
    """An attention head that copies the previous token's axes into the second half of the hidden state."""
    query, key, value = np.zeros((3, WIDTH, WIDTH), np.float32)
    # RoPE turns each pair of rows by its angle at each position, so a key one turn ahead matches the next.
    angles = ROPE_BASE ** (-np.arange(0, AXES, 2) / WIDTH)
    query[0:AXES:2, AXES - 1] = 4
    key[0:AXES:2, AXES - 1], key[1:AXES:2, AXES - 1] = np.cos(angles), np.sin(angles)
    value[AXES:-1, : AXES - 1] = np.eye(AXES - 1) / np.sqrt(AXES)
    return {"q": query, "k": key, "v": value, "output": np.eye(WIDTH, dtype=np.float32)}


class Vocabulary:
    """A family's vocabulary. A marker or piece that it lacks takes the place of a rare token."""

    def __init__(self, family):
        self.keys = read_tokenizer_keys(family.vocabulary_file)
        self.tokens, self.types = self.keys.pop("tokens")[1], self.keys.pop("token_type")[1]
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.rare = (index for index in range(31_900, 0, -1) if self.types[index] == TokenType.NORMAL)
        for markers, kind in (
            (family.control, TokenType.CONTROL),
            (family.user_defined, TokenType.USER_DEFINED),
        ):
            for marker in markers.split():
                self.types[self.token_id(marker)] = int(kind)
        self.keys["add_bos_token"] = GGUFValueType.BOOL, bool(family.bos)
        for role in ("bos", "eos", "eom"):
            if token := getattr(family, role):
                self.keys[f"{role}_token_id"] = GGUFValueType.UINT32, self.ids[token]

    def token_id(self, token):
        if token not in self.ids:
            self.ids[token] = next(self.rare)
            self.tokens[self.ids[token]] = token
        return self.ids[token]

    def piece_id(self, piece):
        if piece in self.ids and self.types[self.ids[piece]] != TokenType.NORMAL:
            return self.ids[piece]
        if self.keys["model"][1] == "gpt2":
            return self.token_id("".join(BYTE_CHARACTERS[byte] for byte in piece.encode()))
        return self.token_id(piece.replace(" ", "▁"))

    def write(self, writer):
        for key, (kind, value) in self.keys.items():
            writer.add_key_value(f"tokenizer.ggml.{key}", value, GGUFValueType(kind))
        writer.add_token_list([token.encode(errors="surrogateescape") for token in self.tokens])
        writer.add_token_types(self.types)


def read_tokenizer_keys(path):
    """A GGUF file's `tokenizer.ggml.*` keys, each with its type and value. gguf's reader is far slower."""
    data, offset = path.read_bytes(), 16

    def take(form):
        nonlocal offset
        [value] = struct.unpack_from(f"<{form}", data, offset)
        offset += struct.calcsize(f"<{form}")
        return value

    def read(kind):
        if kind == GGUFValueType.STRING:
            return take(f"{take('Q')}s").decode(errors="surrogateescape")
        if kind == GGUFValueType.ARRAY:
            item_kind = take("I")
            return [read(item_kind) for _ in range(take("Q"))]
        return take(NUMBER_FORMATS[kind])

    keys = {read(GGUFValueType.STRING): (kind := take("I"), read(kind)) for _ in range(take("Q"))}
    prefix = "tokenizer.ggml."
    return {key.removeprefix(prefix): entry for key, entry in keys.items() if key.startswith(prefix)}
