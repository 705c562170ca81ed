"""The relay is a correct HTTP proxy, and the policy's routes pass on what they do not own."""

import asyncio
import gzip
import json
import random

import pytest
from multidict import CIMultiDict

from tests.server.wire import CHAT, CHATS, STREAM, connection, head, posted, read_reply, sent
from tests.servers.script import Answer

pytestmark = pytest.mark.asyncio(loop_scope="module")

GZIP = {"Content-Encoding": "gzip"}
LIMIT = 200_000
NOISE = b"RIFF" + random.Random(0).randbytes(10 * LIMIT)
WHOLE_REPLY = {
    "choices": [{"index": 0, "text": "Nile", "finish_reason": "stop", "x_choice": 2}],
    "usage": {"prompt_tokens": 3, "completion_tokens": 1},
    "x_reply": 1,
}


@pytest.fixture
def relay(rig):
    async def get(answer=None):
        upstream, client = await rig(body_bytes=LIMIT)
        upstream.routes["/any"] = answer or Answer()
        return upstream, client

    return get


async def in_parts(data):
    for start in range(0, len(data), 50_000):
        yield data[start : start + 50_000]
        await asyncio.sleep(0)


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
@pytest.mark.parametrize("status", [200, 404, 500, 503])
async def test_method_query_status_and_body_cross_unchanged(relay, method, status):
    upstream, client = await relay(Answer(status, b"as it is", {"Content-Type": "text/x-own", "ETag": '"1"'}))
    reply = await client.request(method, "/any?a=b%26c&a=2", data=b"\x00\xff")
    (request,) = upstream.requests_to("/any")
    assert (request.method, request.query.getall("a"), request.data) == (method, ["b&c", "2"], b"\x00\xff")
    assert (reply.status, reply.text) == (status, "as it is")
    assert (reply.headers["Content-Type"], reply.headers["ETag"]) == ("text/x-own", '"1"')


@pytest.mark.parametrize("path", ["/any", CHATS])
async def test_headers_cross_in_both_directions_unless_they_are_for_one_hop(relay, path):
    hop = {"Keep-Alive": "timeout=5", "Proxy-Authenticate": "Basic", "Connection": "X-Hop", "X-Hop": "1"}
    answer = Answer(200, WHOLE_REPLY, hop | {"X-Back": "2"})
    upstream, client = await relay(answer)
    upstream.script(answer)
    own = {"Proxy-Authorization": "Basic eA==", "TE": "trailers", "Upgrade": "h2c", "Traceparent": "00-1"}
    reply = await client.post(path, CHAT, hop | own)
    crossed = upstream.requests[-1].headers
    assert [name for name in [*hop, *own] if name in crossed and name != "Connection"] == ["Traceparent"]
    assert [name for name in [*hop, "X-Back"] if name in reply.headers and name != "Connection"] == ["X-Back"]


@pytest.mark.parametrize("path", ["/any", CHATS, "/v1/models"])
async def test_a_header_that_is_not_utf_8_harms_nothing(relay, path):
    _, client = await relay()
    odd = ("X-Title: caf\xe9", "Origin: http://caf\xe9", "X-Request-Id: \xe9")
    request = head(path, *odd, method="GET") if path == "/v1/models" else posted(path, CHAT, *odd)
    assert (await sent(client, request))[0] == 200


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (
            b'{"model":"m","n":123456789012345678901234567890}',
            b'{"model":"@","n":123456789012345678901234567890}',
        ),
        (b' {"input": "no model",  "x": 1.0}', None),
        (b'{"a":1}\n{"a":2}\n', None),
        (b'["model"]', None),
    ],
)
async def test_only_the_model_changes_in_a_body(relay, given, wanted):
    upstream, client = await relay()
    await client.post("/any?model=alias&x=1", given)
    assert upstream.requests[0].data == (wanted.replace(b"@", upstream.model.encode()) if wanted else given)
    assert dict(upstream.requests[0].query) == {"model": upstream.model, "x": "1"}


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("size", "model_first"), [(LIMIT // 2, False), (len(NOISE), True)])
async def test_a_forms_model_is_renamed_and_its_file_kept(relay, chunked, size, model_first):
    upstream, client = await relay()

    def form(model):
        named = b'name="model"\r\n\r\n' + model
        file = b'name="file"; filename="a.wav"\r\n\r\n' + NOISE[:size]
        fields = [named, file] if model_first else [file, named]
        return b"".join(b"--B\r\nContent-Disposition: form-data; %b\r\n" % each for each in fields) + b"--B--"

    data = in_parts(form(b"m")) if chunked else form(b"m")
    await client.request(
        "POST", "/any", data=data, headers={"Content-Type": "multipart/form-data; boundary=B"}
    )
    assert upstream.requests[0].data == form(upstream.model.encode())


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize("chunked", [False, True])
async def test_an_upload_past_the_body_limit_is_streamed(relay, chunked):
    upstream, client = await relay()
    assert (await client.request("PUT", "/any", data=in_parts(NOISE) if chunked else NOISE)).status == 200
    assert upstream.requests[0].data == NOISE
    assert ("Content-Length" in upstream.requests[0].headers) != chunked


@pytest.mark.parametrize("path", ["/any", CHATS])
async def test_a_compressed_request_arrives_plain(relay, path):
    upstream, client = await relay()
    assert (await client.post(path, gzip.compress(json.dumps(CHAT).encode()), GZIP)).status == 200
    assert b"Name a river." in upstream.requests[-1].data
    assert "Content-Encoding" not in upstream.requests[-1].headers


@pytest.mark.parametrize(("encoding", "status"), [("gzip", 400), ("compress", 415)])
async def test_a_body_that_cannot_be_decompressed_is_refused(relay, encoding, status):
    upstream, client = await relay()
    reply = await client.post("/any", b"not so at all", {"Content-Encoding": encoding})
    assert (reply.status, upstream.requests) == (status, [])
    assert "Content-Encoding" in reply.json["error"]["message"]


async def test_aiohttp_decompression(relay):
    packed = gzip.compress(json.dumps(WHOLE_REPLY).encode())
    upstream, client = await relay(Answer(200, packed, GZIP))
    async with client.session.get(client.url + "/any", auto_decompress=False) as relayed:
        assert (await relayed.read(), relayed.headers["Content-Encoding"]) == (packed, "gzip")
    upstream.script(Answer(200, packed, GZIP))
    reply = await client.post(CHATS, CHAT)
    assert reply.json["choices"][0]["message"]["content"] == "Nile"
    assert "Content-Encoding" not in reply.headers


async def test_compression_is_not_asked_for_unless_the_client_did(relay):
    upstream, client = await relay()
    await sent(client, head("/any", method="GET"))
    assert "Accept-Encoding" not in upstream.requests[0].headers


async def test_cookies_are_the_clients_own(relay):
    upstream, client = await relay(
        Answer(200, b"", CIMultiDict([("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]))
    )
    reply = await client.get("/any", {"Cookie": "c=3"})
    assert (reply.headers.getall("Set-Cookie"), upstream.requests[0].headers["Cookie"]) == (
        ["a=1", "b=2"],
        "c=3",
    )


@pytest.mark.parametrize(
    ("location", "wanted"),
    [
        ("{url}/docs?a=1", "/docs?a=1"),
        ("/docs", "/docs"),
        ("{url}//example.invalid/", "/example.invalid/"),
        ("https://example.invalid/login", "https://example.invalid/login"),
    ],
)
async def test_a_redirect_is_passed_on_and_not_followed(relay, location, wanted):
    upstream, client = await relay()
    upstream.routes["/any"] = Answer(307, b"", {"Location": location.format(url=upstream.url)})
    reply = await client.request("GET", "/any", allow_redirects=False)
    assert (reply.status, reply.headers["Location"], len(upstream.requests)) == (307, wanted, 1)


@pytest.mark.parametrize("path", ["/any", "/v1/models", "/chatshim/health"])
async def test_head_has_the_length_of_get_and_no_body(relay, path):
    _, client = await relay(Answer(200, b"12345"))
    length = len((await client.get(path)).text)
    async with connection(client, head(path, method="HEAD") + head("/any", method="GET")) as (reader, _):
        assert b"Content-Length: %d\r\n" % length in await reader.readuntil(b"\r\n\r\n")
        assert await read_reply(reader) == (200, b"12345")


@pytest.mark.parametrize("status", [204, 304])
async def test_a_reply_with_no_body_leaves_the_connection_usable(relay, status):
    _, client = await relay(Answer(status))
    async with connection(client, head("/any", method="GET") * 2) as (reader, _):
        assert [await read_reply(reader) for _ in range(2)] == [(status, b"")] * 2


@pytest.mark.parametrize("path", ["/any", CHATS])
async def test_expect_is_answered_here_and_not_forwarded(relay, path):
    upstream, client = await relay()
    headers, _, body = posted(path, CHAT, "Expect: 100-continue").partition(b"\r\n\r\n")
    async with connection(client, headers + b"\r\n\r\n") as (reader, writer):
        assert await read_reply(reader) == (100, b"")
        writer.write(body)
        assert (await read_reply(reader))[0] == 200
    assert "Expect" not in upstream.requests[-1].headers


async def test_a_body_that_will_be_refused_is_not_invited(relay):
    _, client = await relay()
    assert (await sent(client, head(CHATS, "Expect: 100-continue", f"Content-Length: {LIMIT + 1}")))[0] == 413


async def test_the_server_decides_which_pages_may_call(rig):
    upstream, client = await rig(api_keys=("k",))
    page, other = "http://page.invalid", "http://other.invalid"

    def preflight(request):
        allowed = {"Access-Control-Allow-Origin": page, "Access-Control-Allow-Headers": "*", "Vary": "Origin"}
        return Answer(
            200, b"not for a client without a key", allowed if request.headers["Origin"] == page else {}
        )

    upstream.routes[CHATS] = preflight
    for origin, wanted in [(page, page), (other, None)]:
        asked = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        replies = [
            await client.request("OPTIONS", CHATS, headers=asked),
            await client.post(CHATS, CHAT, {"Origin": origin}),
            await client.get("/v1/models", {"Origin": origin, "Authorization": "Bearer k"}),
        ]
        assert [reply.status for reply in replies] == [200, 401, 200]
        assert [reply.headers.get("Access-Control-Allow-Origin") for reply in replies] == [wanted] * 3
        assert replies[0].text == ""


async def test_passthrough_unknown_fields(relay):
    upstream, client = await relay()
    upstream.script(Answer(200, WHOLE_REPLY))
    reply = (await client.post(CHATS, CHAT | {"min_p": 0.07, "x_future": {"a": [1]}})).json
    asked = upstream.requests[-1].body
    assert (asked["min_p"], asked["x_future"]) == (0.07, {"a": [1]})
    assert (reply["x_reply"], reply["choices"][0]["x_choice"]) == (1, 2)


@pytest.mark.parametrize("kind", ["llama", "llama_old", "vllm", "tgi"])
async def test_errors_swallowed(rig, kind):
    """The row's errors in mid-stream, old llama.cpp's `error:` among them, are in the fault suite."""
    _, client = await rig(kind)
    reply = await client.post(CHATS, STREAM | {"messages": [{"role": "user", "content": "Nile " * 5000}]})
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
