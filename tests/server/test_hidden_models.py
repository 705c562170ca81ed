"""A model that the config does not list is neither reached nor seen through the relay."""

import gzip
import json
import random
from itertools import pairwise
from urllib.parse import parse_qs

import pytest

from chatshim.config import ANY_MODEL
from chatshim.server.relay.multipart import LOOKAHEAD, ModelField, MultipartScanner
from tests.server.smuggling import JSON, MULTIPART, URLENCODED, form, smuggled
from tests.server.wire import head, limits, sent
from tests.servers.script import Answer

EMBEDDINGS = "/v1/embeddings"


@pytest.fixture
def upstream(fake):
    """A vLLM whose base model is "private", with the LoRA adapter "public"."""
    server = fake("vllm", model="private")
    listing = server.models(None)
    listing["data"].append(listing["data"][0] | {"id": "public", "root": "/lora", "parent": "private"})
    server.routes |= {"/v1/models": listing, "/models": listing, EMBEDDINGS: Answer()}
    server.read = lambda request: request.body
    return server


def send(client, content_type, data, query=""):
    lines = [f"Content-Type: {content_type}", f"Content-Length: {len(data)}"]
    return sent(client, head(EMBEDDINGS + query, *lines) + data)


async def test_no_spelling_of_a_name_reaches_the_server(fake, proxy):
    upstream = fake("vllm", model="public")
    upstream.routes[EMBEDDINGS] = Answer()
    client = await proxy(upstream)
    for query, content_type, data in smuggled():
        upstream.requests.clear()
        status, _ = await send(client, content_type, data, query)
        assert (status, len(upstream.requests_to(EMBEDDINGS))) in [(200, 1), (400, 0)], data
        for request in upstream.requests_to(EMBEDDINGS):
            assert "private" not in request.query.getall("model", ())
            if request.headers["Content-Type"] == URLENCODED:
                assert b"odel=private" not in request.data.replace(b"%25u006dodel", b"")
            else:
                assert b"private" not in request.data.replace(b"\0", b"").replace(b"&model=private&", b"")


@pytest.mark.parametrize(
    ("content_type", "data", "read"),
    [
        (JSON, b'{"input":"a"}', lambda data: json.loads(data)["model"]),
        (JSON, b'{"model":null}', lambda data: json.loads(data)["model"]),
        (URLENCODED, b"input=a", lambda data: parse_qs(data.decode())["model"][-1]),
        (MULTIPART, form((b"name=input", b"a")), lambda data: data.decode().split("\r\n")[3]),
    ],
)
async def test_a_request_without_a_name_does_not_reach_an_adapters_base(
    upstream, proxy, content_type, data, read
):
    client = await proxy(upstream, upstream_model="public")
    await send(client, content_type, data)
    assert read(upstream.requests_to(EMBEDDINGS)[0].data) == "public"
    assert (await send(client, JSON, b'{"input":NaN}'))[0] == 400


async def test_a_header_cannot_name_the_model(upstream, proxy):
    client = await proxy(upstream, upstream_model="public")
    await client.post(EMBEDDINGS, {}, {"X-Amzn-SageMaker-Adapter-Identifier": "private"})
    assert "private" not in upstream.requests_to(EMBEDDINGS)[0].headers.values()


@pytest.mark.parametrize(("late", "status"), [(b"private", 400), (b"public", 200)])
async def test_a_name_after_a_large_file_passes_only_if_it_needs_no_change(upstream, proxy, late, status):
    client = await proxy(upstream, upstream_model="public", config=limits(body_bytes=50_000))
    data = form(
        (b"name=model", b"m"), (b'name="file"; filename="a"', b"x" * 2_000_000), (b"name=model", late)
    )
    assert (await send(client, MULTIPART, data))[0] == status
    assert not any(b"private" in request.data for request in upstream.requests_to(EMBEDDINGS))


def test_a_form_is_read_alike_however_it_is_cut():
    draw = random.Random(0)
    for _ in range(50):
        file = draw.randbytes(draw.randrange(3 * LOOKAHEAD)).replace(b"--B", b"")
        named = b'name="file"; filename="model; my name.wav"'
        data = form((b'name="model"', b"one"), (named, file), (b"name=model", b"two"), (named, file))
        cuts = [0, *sorted(draw.sample(range(len(data)), 40)), len(data)]
        scanner, pieces = MultipartScanner(MULTIPART), []
        for start, end in pairwise(cuts):
            pieces += scanner.feed(data[start:end], is_last=end == len(data))
        assert [piece.value for piece in pieces if isinstance(piece, ModelField)] == [b"one", b"two"]
        assert b"".join(getattr(piece, "value", piece) for piece in pieces) == data


async def test_relayed_lists_and_events_show_only_served_models(upstream, proxy):
    events = [{"model": name, "event": "status_change"} for name in ("private", "public", "*")]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    tags = {"models": [{"name": name, "model": name} for name in ("private", "public")]}
    upstream.routes["/models/sse"] = Answer(200, stream, {"Content-Type": "text/event-stream"})
    upstream.routes["/api/tags"] = Answer(
        200, gzip.compress(json.dumps(tags).encode()), {"Content-Encoding": "gzip"}
    )
    client = await proxy(upstream, upstream_model="public")
    assert [card["id"] for card in (await client.get("/models")).json["data"]] == ["m"]
    assert (await client.get("/api/tags")).json == {"models": [{"name": "m", "model": "m"}]}
    assert [event["model"] for event in (await client.get("/models/sse")).events] == ["m", "*"]

    everything = await proxy(config={"models": {ANY_MODEL: {"upstream": upstream.url}}})
    assert [card["id"] for card in (await everything.get("/models")).json["data"]] == ["private", "public"]


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize(("asked", "wanted"), [({"model": 'my "é"'}, 'my "é"'), ({}, "m")])
async def test_a_relayed_reply_carries_the_clients_name_for_the_model(upstream, proxy, size, asked, wanted):
    others = {"data": [0.125] * size, "text": '"model":"public"', "car": {"model": "T"}}
    upstream.routes[EMBEDDINGS] = others | {"model": "public"}
    events = b'data: {"message": {"model": "public"}}\n\n' * 2
    upstream.routes["/events"] = Answer(200, events, {"Content-Type": "text/event-stream"})
    client = await proxy(upstream, upstream_model="public")
    assert (await client.post(EMBEDDINGS, asked)).json == others | {"model": wanted}
    assert (await client.post("/events", asked)).events == [{"message": {"model": wanted}}] * 2


@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        (URLENCODED, b"a=" + b"%41" * 400_000),
        (URLENCODED, b"model=m&" * 3000),
        (MULTIPART, form(*[(b"name=a", b"")] * 3000)),
    ],
    ids=["bytes", "fields", "parts"],
)
async def test_a_form_past_what_servers_take_is_refused(upstream, proxy, content_type, data):
    status, reply = await send(await proxy(upstream), content_type, data)
    assert (status, json.loads(reply)["error"]["code"]) == (400, "invalid_form")
