"""The tokenizer of a fake server's model."""

from functools import cache, cached_property

from tokenizers import Tokenizer

from tests.servers.model import BOS, EOS, load_tokenizer

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}
"""The byte behind each character of a byte-level BPE token."""


class Vocabulary:
    def __init__(self, add_bos, special_tokens, added_tokens, bos_token, eos_token):
        self.add_bos, self.bos_token, self.eos_token = add_bos, bos_token, eos_token
        named = [token for token in (bos_token, eos_token) if token]
        self.tokenizer = load_tokenizer(add_bos, (*special_tokens, *named), added_tokens, bos_token)
        self.added = self.tokenizer.get_added_tokens_decoder()
        self.special = frozenset(id for id, token in self.added.items() if token.special)
        self.size = self.tokenizer.get_vocab_size()
        self.eos = self.tokenizer.token_to_id(eos_token)

    @cached_property
    def literal_tokenizer(self):
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.encode_special_tokens = True
        return tokenizer

    def encode(self, text, *, add_special=False, parse_special=True):
        tokenizer = self.tokenizer if parse_special else self.literal_tokenizer
        return tokenizer.encode(text, add_special_tokens=add_special).ids

    def holds(self, ids):
        return all(0 <= id < self.size for id in ids)

    def bytes(self, id):
        if id in self.added:
            return self.added[id].content.encode()
        return bytes(BYTES[character] for character in self.tokenizer.id_to_token(id))

    def decode(self, ids):
        return b"".join(map(self.bytes, ids)).decode(errors="replace")


@cache
def vocabulary(add_bos=False, special_tokens=(), added_tokens=(), bos_token=BOS, eos_token=EOS):
    return Vocabulary(add_bos, special_tokens, added_tokens, bos_token, eos_token)
