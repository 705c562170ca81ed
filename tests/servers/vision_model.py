"""The vision model, SmolVLM-256M-Instruct, converted by llama.cpp's own script in vLLM's environment."""

import subprocess

import gguf

from tests.servers.cache import cached
from tests.servers.llama_source import llama_source
from tests.servers.model import cache_name, download
from tests.servers.vllm import vllm_python

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FILES = ["*.json", "*.txt", "model.safetensors"]


def vision_files():
    """The paths of the model's GGUF file and of its projector's."""
    folder = cached(f"{cache_name(MODEL)}-gguf", convert)
    return folder / "smolvlm.gguf", folder / "mmproj.gguf"


def convert(folder):
    script = llama_source() / "convert_hf_to_gguf.py"
    command = [vllm_python(), script, download(MODEL, cache_name(MODEL), FILES), "--outtype", "q8_0"]
    subprocess.check_call([*command, "--outfile", folder / "smolvlm.gguf"])
    subprocess.check_call([*command, "--outfile", folder / "mmproj.gguf", "--mmproj"])
    keep_to_one_tile(folder / "mmproj.gguf")


def keep_to_one_tile(projector):
    """As published, it enlarges even a tiny image to 17 tiles, which take minutes on one core."""
    fields = gguf.GGUFReader(projector, "r+").fields
    fields["clip.vision.preproc_image_size"].parts[-1][0] = fields["clip.vision.image_size"].contents()
