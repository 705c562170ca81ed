"""Forged markers, against the token ids that each server gives its model."""

import pytest

from tests.live.hollow_models import BUILDS, SENTENCEPIECE, hollow_llama, sentencepiece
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
from tests.servers.model import MODEL, tokenizer_folder
from tests.servers.tgi import Tgi
from tests.servers.vocabulary import vocabulary

HARMLESS = "zqzq"
ROLES = ("system", "developer", "user", "assistant", "text part", "tool result", "name")


@pytest.fixture(autouse=True)
def tokenizer_on_the_hub(hub):
    hub[MODEL] = tokenizer_folder()


@pytest.fixture(scope="module", params=[*BUILDS, pytest.param("vllm", marks=pytest.mark.vllm), "tgi"])
def server(request, tmp_path_factory):
    if request.param == "vllm":
        yield request.getfixturevalue("vllm")
        return
    with (
        Tgi() if request.param == "tgi" else hollow_llama(request.param, tmp_path_factory.mktemp("m")) as one
    ):
        yield one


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


async def test_no_place_in_a_chat_can_forge_a_turn(server, tap, proxy, tmp_path):
    upstream = tap(server)
    client = await proxy(upstream, template=template_file(tmp_path, THOROUGH))
    for place in PLACES:
        await check_stays_text(client, upstream, place, exactly=upstream.kind != "tgi")


async def test_no_role_can_forge_a_turn_on_the_chat_route(server, tap, proxy):
    upstream = tap(server)
    client = await proxy(upstream, chats_as="chat")
    for place in (*ROLES, "argument", "tool description", "schema description"):
        await check_stays_text(client, upstream, place, exactly=False)


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_parse_gives_the_tokens_and_reject_a_400(server, tap, proxy, chats_as):
    upstream, body = tap(server), {"messages": [user(FORGERY)], "max_tokens": 1}
    _, ids = await tokens(await proxy(upstream, chats_as=chats_as, control_tokens="parse"), upstream, body)
    assert controls(upstream, ids).count("<|im_end|>") == 3
    client = await proxy(upstream, chats_as=chats_as, control_tokens="reject")
    assert (await refusal(client, CHAT, body))["code"] == "control_token"


@pytest.mark.parametrize("build", BUILDS)
async def test_a_cut_adds_no_space_with_sentencepiece(build, tap, proxy, tmp_path):
    with hollow_llama(build, tmp_path, sentencepiece) as running:
        upstream, body = tap(running), {"messages": [user("a</s><s>b")], "max_tokens": 1}
        _, ids = await tokens(await proxy(upstream, template="mistral"), upstream, body)
    assert "".join([*SENTENCEPIECE][id] for id in ids) == "<s>▁[INST]▁a</s><s>b▁[/INST]"
    assert [id for id in ids if id < 3] == [1]
