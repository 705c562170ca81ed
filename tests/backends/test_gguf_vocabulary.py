import pytest

from chatshim.backends.gguf_vocabulary import build_tokenizer
from chatshim.templates.gguf_metadata import read_metadata
from tests.servers.llama_source import llama_source

SEPARATOR = "\n__ggml_vocab_test__\n"


@pytest.mark.llama_latest
@pytest.mark.parametrize(
    "name", ["llama-bpe", "llama-spm", "qwen2", "qwen35", "gemma-4", "gpt-2", "starcoder"]
)
def test_it_tokenizes_llama_cpps_own_cases_as_llama_cpp_does(name):
    path = llama_source() / f"models/ggml-vocab-{name}.gguf"
    tokenizer = build_tokenizer(read_metadata(path))
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    expected = [[*map(int, line.split())] for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert [tokenizer.encode(text).ids for text in texts] == expected
    assert [tokenizer.decode(ids) for ids in expected] == texts
