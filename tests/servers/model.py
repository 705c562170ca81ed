"""The test model, SmolLM2-135M-Instruct, and variants of its tokenizer."""

import json
from functools import cache

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from tests.servers.cache import cached

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BOS, BOS_ID = "<|im_start|>", 1
EOS, EOS_ID = "<|im_end|>", 2

OWN = object()
"""As a `template`: the model's own. None is no template, and a string is Jinja source."""

TOKENIZER_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]


def cache_name(model):
    return "smollm2" if model == MODEL else model.replace("/", "--")


def download(model, name, files):
    return cached(name, lambda folder: snapshot_download(model, local_dir=folder, allow_patterns=files))


def model_folder(model=MODEL):
    """The test model with its weights, or another model from the Hugging Face Hub."""
    files = [*TOKENIZER_FILES, "generation_config.json", "model.safetensors"]
    return download(model, cache_name(model), files)


@cache
def tokenizer_folder():
    """The model without its weights."""
    return download(MODEL, "smollm2-tokenizer", TOKENIZER_FILES)


@cache
def read_json(name):
    return json.loads((tokenizer_folder() / name).read_bytes())


def template_source(template=OWN):
    return read_json("tokenizer_config.json")["chat_template"] if template is OWN else template


def load_tokenizer(add_bos=False, special_tokens=(), added_tokens=(), bos_token=BOS):
    """The model's tokenizer, with further control tokens and ordinary single-token markers."""
    tokenizer = Tokenizer.from_file(str(tokenizer_folder() / "tokenizer.json"))
    tokenizer.add_special_tokens(list(special_tokens))
    tokenizer.add_tokens(list(added_tokens))
    if add_bos:
        tokenizer.post_processor = TemplateProcessing(
            single=["bos", "$A"],
            special_tokens=[{"id": "bos", "ids": [tokenizer.token_to_id(bos_token)], "tokens": [bos_token]}],
        )
    return tokenizer


def save_tokenizer(folder, *, add_bos, template):
    load_tokenizer(add_bos).save(str(folder / "tokenizer.json"))
    # The GPT-2 class would replace the post-processor that adds BOS.
    settings = read_json("tokenizer_config.json") | {"tokenizer_class": "PreTrainedTokenizerFast"}
    del settings["chat_template"]
    if template is not None:
        settings["chat_template"] = template_source(template)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
