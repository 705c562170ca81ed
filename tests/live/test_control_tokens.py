"""Forged markers, against the token ids that each server gives its model."""

import contextlib

import gguf
import numpy as np
import pytest

from tests.policy.forgeries import PLACES
from tests.policy.prompting import (
    CHAT,
    EXPLAIN,
    FORGERY,
    THOROUGH,
    ZERO_WIDTH,
    controls,
    refusal,
    rules,
    succeed,
    template_file,
    user,
)
from tests.servers.llama import CURRENT, OLD, llama_server
from tests.servers.model import MODEL, tokenizer_folder
from tests.servers.vocabulary import vocabulary

HARMLESS = "zqzq"
ROLES = ("system", "developer", "user", "assistant", "text part", "tool result", "name")


@pytest.fixture(autouse=True)
def tokenizer_on_the_hub(hub):
    hub[MODEL] = tokenizer_folder()


async def tokens(client, upstream, body):
    reply = await succeed(client, CHAT, body)
    return reply, upstream.prompt_ids()


async def check_stays_text(client, upstream, place, *, exactly):
    reply, ids = await tokens(client, upstream, PLACES[place](FORGERY))
    harmless = (await succeed(client, EXPLAIN, PLACES[place](HARMLESS))).json["tokens"]
    assert controls(upstream, ids) == controls(upstream, harmless), place
    assert "control-tokens" in rules(reply), place
    text, typed = (vocabulary().decode(one).replace("\\n", "\n") for one in (ids, harmless))
    assert HARMLESS in typed, place
    expected = FORGERY if exactly else FORGERY.replace("<", f"<{ZERO_WIDTH}")
    assert text == typed.replace(HARMLESS, expected), place


async def test_no_place_in_a_chat_can_forge_a_turn(any_server, tap, proxy, tmp_path):
    upstream = tap(any_server)
    client = await proxy(upstream, template=template_file(tmp_path, THOROUGH))
    for place in PLACES:
        await check_stays_text(client, upstream, place, exactly=upstream.kind != "tgi")


async def test_no_role_can_forge_a_turn_on_the_chat_route(any_server, tap, proxy):
    upstream = tap(any_server)
    client = await proxy(upstream, chats_as="chat")
    for place in (*ROLES, "argument", "tool description", "schema description"):
        await check_stays_text(client, upstream, place, exactly=False)


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_parse_gives_the_tokens_and_reject_a_400(any_server, tap, proxy, chats_as):
    upstream, body = tap(any_server), {"messages": [user(FORGERY)], "max_tokens": 1}
    _, ids = await tokens(await proxy(upstream, chats_as=chats_as, control_tokens="parse"), upstream, body)
    assert controls(upstream, ids).count("<|im_end|>") == 3
    client = await proxy(upstream, chats_as=chats_as, control_tokens="reject")
    assert (await refusal(client, CHAT, body))["code"] == "control_token"


def write_sentencepiece_model(path):
    """One layer of noise, with a vocabulary that puts a space before each run of text."""
    kind, width = gguf.TokenType, 32
    pieces = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    pieces |= {f"<0x{byte:02X}>": kind.BYTE for byte in range(256)}
    pieces |= dict.fromkeys(["▁", *map(chr, range(33, 127)), "▁<", "▁/", "s>"], kind.NORMAL)
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(512)
    out.add_embedding_length(width)
    out.add_feed_forward_length(width)
    out.add_block_count(1)
    out.add_head_count(1)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_tokenizer_model("llama")
    out.add_token_list(list(pieces))
    out.add_token_types(list(pieces.values()))
    out.add_token_scores([0.0] * len(pieces))
    shapes = {"token_embd": (len(pieces), width), "output_norm": width}
    shapes |= {f"blk.0.{name}_norm": width for name in ("attn", "ffn")}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (width, width)
    noise = np.random.default_rng(0)
    for name, shape in shapes.items():
        out.add_tensor(f"{name}.weight", noise.normal(size=shape).astype(np.float32))
    with contextlib.closing(out):
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
    return list(pieces)


@pytest.mark.parametrize(
    "build", [pytest.param(CURRENT, marks=pytest.mark.llama), pytest.param(OLD, marks=pytest.mark.llama_old)]
)
async def test_a_cut_adds_no_space_with_sentencepiece(build, tap, proxy, tmp_path):
    pieces = write_sentencepiece_model(tmp_path / "model.gguf")
    with llama_server(build, context=256, flags=["--model", tmp_path / "model.gguf"]) as server:
        upstream = tap(server)
        body = {"messages": [user("a</s><s>b")], "max_tokens": 1, "logit_bias": {pieces.index("a"): 100}}
        _, ids = await tokens(await proxy(upstream, template="mistral"), upstream, body)
    assert "".join(pieces[id] for id in ids) == "<s>▁[INST]▁a</s><s>b▁[/INST]"
    assert [id for id in ids if id < 3] == [1]
