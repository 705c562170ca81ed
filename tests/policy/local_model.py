"""A model that is only a template and a tiny tokenizer, probed with no server."""

import asyncio

from tokenizers import AddedToken, Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

from chatshim.backends.token_ids import TokenIds
from chatshim.backends.vllm import Vllm
from chatshim.config import ModelConfig
from chatshim.discovery.probe import probe
from chatshim.profile import ModelInfo

MERGES = [("▁", "<"), ("<", "|"), ("|", ">"), ("▁", "|"), ("e", "n"), ("en", "d")]


def tokenizer_with(controls, *, spaced=False, swallows_space=False):
    """`spaced` puts a space before each run of text, as SentencePiece does."""
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] + [*"▁<|>end"] + ["".join(pair) for pair in MERGES]
    tokenizer = Tokenizer(BPE({piece: id for id, piece in enumerate(pieces)}, MERGES, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always" if spaced else "never")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.add_special_tokens([AddedToken(text, rstrip=swallows_space) for text in controls])
    return tokenizer


class LocalModel(Vllm):
    def __init__(self, template, controls, **options):
        super().__init__(None, {"id": "local"})
        self.tokenizer = tokenizer_with(controls, **options)
        self.model_info = ModelInfo(
            fingerprint=(),
            context=None,
            template=template.source,
            templates_chats=False,
            bos=template.bos_token or None,
            eos=template.eos_token or None,
            special_tokens={text: self.tokenizer.token_to_id(text) for text in controls},
        )

    def profile(self, **keys):
        return asyncio.run(probe(self, ModelConfig(upstream="http://127.0.0.1:1", **keys)))

    async def discover(self):
        return self.model_info

    async def text_ids(self, text):
        return TokenIds.of(self.tokenizer.encode(text).ids)

    async def tokenize_with_text(self, text):
        return [(id, self.tokenizer.id_to_token(id)) for id in await self.tokenize(text)]
