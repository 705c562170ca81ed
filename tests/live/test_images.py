"""Chats with images on a real vision model."""

import base64
import json
import struct
import zlib

import pytest

from tests.policy.prompting import CHAT, content, refusal, rules, succeed, text_part, user
from tests.servers.llama import CURRENT, LATEST, llama_server
from tests.servers.proxy import Client
from tests.servers.vision_model import vision_files

pytestmark = pytest.mark.vllm  # Its environment converts the model.
GREEDY = {"temperature": 0, "max_tokens": 12}
QUESTION = text_part("What colour is this image?")


def square(*colour, side=32):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + bytes(colour) * side) * side))
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}}


RED = square(255, 0, 0)


@pytest.fixture(scope="module", params=[CURRENT, pytest.param(LATEST, marks=pytest.mark.llama_latest)])
def smolvlm(request):
    model, projector = vision_files()
    with llama_server(request.param, model=model, slots=1, flags=["--mmproj", projector]) as server:
        yield server


async def test_an_image_gets_the_chat_routes_answer_and_a_schema_is_enforced(smolvlm, proxy):
    client, body = await proxy(smolvlm), GREEDY | {"messages": [user([RED, QUESTION])]}
    ours = await succeed(client, CHAT, body)
    async with Client(smolvlm.url) as direct:
        theirs = await succeed(direct, CHAT, body)
    assert "chat-route" not in rules(ours)
    assert "red" in content(ours).lower()
    assert content(ours).strip() == content(theirs).strip()
    # The server finds all of our prompt in its cache, so the tokens are the same.
    usage = theirs.json["usage"]
    assert usage["prompt_tokens"] == ours.json["usage"]["prompt_tokens"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1

    colour = {"enum": ["Blue", "Green", "Red"]}
    schema = {"type": "object", "properties": {"colour": colour}, "required": ["colour"]}
    body["messages"] += [ours.json["choices"][0]["message"], user("Say that colour again.")]
    body |= {"json_schema": schema | {"additionalProperties": False}, "max_tokens": 40}
    later = await succeed(client, CHAT, body)
    assert json.loads(content(later)) in [{"colour": name} for name in colour["enum"]]
    assert later.json["usage"]["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"]


async def test_data_that_is_no_image_is_refused(smolvlm, proxy):
    broken = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert "image" in (await refusal(await proxy(smolvlm), CHAT, {"messages": [user([broken])]}))["message"]
