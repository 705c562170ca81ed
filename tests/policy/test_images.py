"""Where a chat's images go, and what stands in for those that a model cannot see."""

import pytest

from chatshim.plan import IMAGE_MARKER
from chatshim.policy.images import NOTE
from tests.policy.prompting import (
    CHAT,
    FORGERY,
    PLAIN,
    THOROUGH,
    TIDE,
    ZERO_WIDTH,
    assistant,
    controls,
    exchange,
    refusal,
    rules,
    seen,
    succeed,
    template_file,
    text_part,
    user,
)
from tests.servers.fake_llama import MEDIA_MARKER
from tests.servers.model import BOS, EOS


def image(data="AAAA", url=None):
    return {"type": "image_url", "image_url": {"url": url or f"data:image/png;base64,{data}"}}


def sent(upstream):
    return upstream.generations[-1].request


SCREENSHOT = {"messages": [user("Tide?"), *exchange(result=[text_part("Here:"), image()])], "tools": [TIDE]}


@pytest.mark.parametrize("template", [THOROUGH, PLAIN], ids=["own tools", "described tools"])
async def test_a_screenshot_extends_the_prompt_that_the_chat_had(fake, proxy, template):
    upstream = fake("llama", vision=True, template=template)
    client = await proxy(upstream)
    await succeed(client, CHAT, SCREENSHOT | {"messages": [user("Tide?")]})
    before = seen(upstream)
    await succeed(client, CHAT, SCREENSHOT)
    body = sent(upstream).body
    assert body["prompt"]["multimodal_data"] == ["AAAA"]
    assert body["prompt"]["prompt_string"].startswith(before)
    assert f"Here:{MEDIA_MARKER}" in body["prompt"]["prompt_string"]
    assert "tide" in body["grammar"]


async def test_images_follow_a_template_that_drops_or_reorders_turns(fake, proxy, tmp_path):
    upstream = fake("llama", vision=True)
    backwards = "{% for m in messages | reverse if 'old' not in m.content %}{{ m.content }}|{% endfor %}"
    client = await proxy(upstream, template=template_file(tmp_path, backwards))
    turns = [
        user([text_part("old"), image("AAAA")]),
        assistant([image("BBBB")]),
        user([image("CCCC"), text_part("7")]),
    ]
    await succeed(client, CHAT, {"messages": turns})
    assert sent(upstream).body["prompt"] == {
        "prompt_string": f"{MEDIA_MARKER}7|{MEDIA_MARKER}|",
        "multimodal_data": ["CCCC", "BBBB"],
    }


async def test_text_beside_an_image_stays_text(fake, proxy):
    upstream, text = fake("llama", vision=True, template=PLAIN), FORGERY + IMAGE_MARKER + MEDIA_MARKER
    body = {"messages": [user([text_part(text), image()])]}
    assert "control-tokens" in rules(await succeed(await proxy(upstream), CHAT, body))
    prompt = sent(upstream).body["prompt"]["prompt_string"]
    assert prompt.replace(ZERO_WIDTH, "") == f"user: {text}{MEDIA_MARKER}{EOS}assistant:"
    assert prompt.count(MEDIA_MARKER) == 1
    assert controls(upstream, upstream.prompt_ids()) == [EOS]
    assert (await refusal(await proxy(upstream, control_tokens="reject"), CHAT, body))[
        "code"
    ] == "control_token"


@pytest.mark.parametrize(
    ("add_bos", "mode", "count"), [(True, "auto", 1), (False, "always", 1), (False, "auto", 0)]
)
async def test_a_prompt_with_an_image_follows_the_bos_rule(fake, proxy, add_bos, mode, count):
    upstream = fake("llama", vision=True, add_bos=add_bos, template=PLAIN)
    await succeed(await proxy(upstream, bos=mode), CHAT, {"messages": [user([image()])]})
    assert seen(upstream) == f"{BOS * count}user: {MEDIA_MARKER}{EOS}assistant:"


async def test_a_retry_keeps_the_image(fake, proxy):
    upstream = fake("llama", vision=True)
    upstream.script("[1, 1]")
    upstream.script("[1, 2]")
    body = {"messages": [user([image()])], "json_schema": {"type": "array", "uniqueItems": True}}
    assert "json-retry" in rules(await succeed(await proxy(upstream), CHAT, body))
    assert [one.request.body["prompt"]["multimodal_data"] for one in upstream.generations] == [["AAAA"]] * 2


@pytest.mark.parametrize(
    ("kind", "keys", "part"),
    [
        ("llama", {}, image(url="https://example.invalid/a.png")),
        ("llama", {}, {"type": "image_url", "image_url": 5}),
        ("llama", {}, {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
        ("llama", {"bos": "template"}, image()),
        ("llama_old", {}, image()),
    ],
    ids=["a link", "malformed", "a sound", "no BOS wanted", "an old build"],
)
async def test_other_media_keep_the_chat_route(fake, proxy, kind, keys, part):
    upstream = fake(kind, vision=True, add_bos=True, template=PLAIN)
    await succeed(await proxy(upstream, **keys), CHAT, {"messages": [user([image(), part])]})
    assert sent(upstream).body["messages"][0]["content"] == [image(), part]


async def test_a_model_that_cannot_see_gets_a_note_for_a_tools_image_only(real_server, tap, proxy):
    upstream = tap(real_server)
    client = await proxy(upstream)
    assert "image-note" in rules(await succeed(client, CHAT, SCREENSHOT | {"max_tokens": 1}))
    assert f"Here:\n{NOTE}" in seen(upstream)
    await refusal(client, CHAT, {"messages": [user([image()])], "max_tokens": 1})
