import json

import gguf
import huggingface_hub
import pytest
from huggingface_hub import errors

from chatshim.errors import ConfigError
from chatshim.templates import BUILT_IN, NoTemplate, Template, load_template
from tests.templates.chats import assistant, built_in, prompt_of, system, user

CONFIG = "tokenizer_config.json"
TOKENS = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": "<pad>", "add_bos_token": True}
NAMED = [{"name": "default", "template": "config"}, {"name": "tool_use", "template": "config tools"}]

PROMPTS = {
    "chatml": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n"
    "<|im_start|>assistant\nA<|im_end|>\n<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n",
    "llama-2": "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A </s><s>[INST] V [/INST]",
    "llama-3": "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nV<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
    "mistral": "<s>[INST] S\n\nU [/INST] A</s>[INST] V [/INST]",
    "gemma": "<s><start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
    "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n",
    "zephyr": "<|system|>\nS</s>\n<|user|>\nU</s>\n<|assistant|>\nA</s>\n<|user|>\nV</s>\n<|assistant|>\n",
    "vicuna": "<s>S USER: U ASSISTANT: A</s>USER: V ASSISTANT:",
    "alpaca": "<s>S\n\n### Instruction:\nU\n\n### Response:\nA</s>\n\n### Instruction:\nV\n\n### Response:\n",
}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_formats(name):
    assert prompt_of(built_in(name), [system("S"), user("U"), assistant("A"), user("V")]) == PROMPTS[name]


@pytest.mark.parametrize(
    ("files", "target", "source", "variants"),
    [
        ({CONFIG: {**TOKENS, "chat_template": "config"}}, CONFIG, "config", {}),
        ({CONFIG: {**TOKENS, "chat_template": NAMED}}, "", "config", {"tool_use": "config tools"}),
        ({CONFIG: TOKENS, "chat_template.jinja": "file"}, CONFIG, "file", {}),
        ({CONFIG: TOKENS, "chat_template.json": {"chat_template": "json"}}, "", "json", {}),
        ({"special_tokens_map.json": TOKENS, "chat_template.jinja": "file"}, "", "file", {}),
        ({"chat_template.json": {**TOKENS, "chat_template": "json"}}, "chat_template.json", "json", {}),
        (
            {
                CONFIG: {**TOKENS, "chat_template": NAMED},
                "chat_template.jinja": "file",
                "additional_chat_templates/tool_use.jinja": "file tools",
            },
            "",
            "file",
            {"tool_use": "file tools"},
        ),
    ],
)
def test_model_files(tmp_path, files, target, source, variants):
    write(tmp_path, files)
    found = load_template(str(tmp_path / target))
    assert (found.source, found.variants) == (source, variants)
    assert (found.bos_token, found.eos_token, found.special_tokens) == ("<s>", "</s>", {"pad_token": "<pad>"})
    assert set(found.paths) == {tmp_path / name for name in files}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jinja", "a\r\n{{ 'b\r\n' }}c\r\n"),
        ("a.json", json.dumps({"chat_template": "a\r\n{{ 'b\r\n' }}c"})),
    ],
)
def test_windows_files_leave_no_trace_in_a_prompt(tmp_path, name, text):
    write(tmp_path, {name: text.encode("utf-8-sig")})
    assert Template(load_template(str(tmp_path / name)).source, name=name).render([]) == "a\nb\nc"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        *(("a.jinja", "é".encode(codec), "not UTF-8") for codec in ("utf-16", "latin-1")),
        ("a.jinja", "a".encode("utf-16-le"), "not UTF-8"),
        ("a.jinja", " \n", "no chat template"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", "[]", "JSON object"),
        ("a.json", {"chat_template": 7}, "must be a string"),
        ("a.json", {"chat_template": NAMED[1:]}, "no default chat template, only tool_use"),
        *(("a.gguf", content, "not a readable GGUF") for content in ("", "not a model", "GGUF\3\0\0\0\1")),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, reason):
    write(tmp_path, {name: content})
    with pytest.raises(ConfigError, match=reason) as caught:
        load_template(str(tmp_path / name))
    assert name in str(caught.value)


def test_a_models_weights_are_not_read(tmp_path):
    with (tmp_path / "model.safetensors").open("wb") as weights:
        weights.truncate(17 << 20)
    with pytest.raises(ConfigError, match="over 16 MiB"):
        load_template(weights.name)


def test_an_unknown_name_lists_the_built_in_ones():
    with pytest.raises(ConfigError, match=r"llama2 is not .* llama-2"):
        load_template("llama2")


def test_a_base_model_still_gives_its_tokens(tmp_path):
    write(tmp_path, {CONFIG: TOKENS})
    with pytest.raises(NoTemplate) as caught:
        load_template(str(tmp_path))
    assert (caught.value.bos_token, caught.value.eos_token) == ("<s>", "</s>")


def test_gguf(tmp_path):
    path = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["<unk>", "<s>", "</s>"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(NAMED)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

    found = load_template(str(path))
    assert (found.source, found.variants) == ("config", {"tool_use": "config tools"})
    assert (found.bos_token, found.eos_token, found.paths) == ("<s>", "</s>", (path,))


def test_the_hub_is_asked_for_the_revision_and_small_files_only(tmp_path, monkeypatch):
    def download(repository, *, revision, allow_patterns, **options):
        assert (repository, revision) == ("org/model", "v2")
        assert all(pattern.endswith((".json", ".jinja")) for pattern in allow_patterns)
        write(tmp_path, {CONFIG: {**TOKENS, "chat_template": "hub"}})
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    found = load_template("hf:org/model@v2")
    assert (found.source, found.name, found.paths) == ("hub", "hf:org/model@v2", ())


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (errors.GatedRepoError, "accept its licence"),
        (errors.RepositoryNotFoundError, "check the name"),
        (errors.RevisionNotFoundError, "no revision v2"),
        (errors.LocalEntryNotFoundError, "reachable"),
        (errors.HFValidationError, "hf:ORG/REPO"),
    ],
)
def test_a_hub_failure_says_what_to_do(monkeypatch, kind, advice):
    def download(*args, **options):
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(ConfigError, match=f"hf:org/model@v2 .*{advice}"):
        load_template("hf:org/model@v2")
