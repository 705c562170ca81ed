"""No spelling of a path gets round the keys or the policy, or reaches another host."""

import json

import pytest

from tests.server.wire import CHAT, CHATS, bearer, head, posted, sent

pytestmark = pytest.mark.asyncio(loop_scope="module")

SPELLINGS = {
    "final slash": lambda path: path + "/",
    "doubled slashes": lambda path: path.replace("/", "//"),
    "dots": lambda path: path.replace("/", "/./"),
    "encoded dots": lambda path: "/%2e" + path,
    "capitals": str.upper,
    "encoded letter": lambda path: path.replace("o", "%6F"),
    "twice encoded": lambda path: path.replace("o", "%256f"),
    "encoded slash": lambda path: "/" + path[1:].replace("/", "%2F") + "%2f",
    "backslash": lambda path: "/" + path.replace("/", "\\"),
    "parameter": lambda path: path + ";x=1",
    "encoded space": lambda path: path + "%20",
    "query": lambda path: path + "?x=/chatshim/health",
    "fragment": lambda path: path + "#x",
    "absolute form": lambda path: "http://127.0.0.1" + path,
}
REFUSED = [
    *("/x/../completion", "/x/%2e%2e/completion", "/x/%252e%252e/completion", "/x/..%2fcompletion"),
    *("/x/..;/completion", "/x\\..\\completion", "/chatshim/health/../../completion", "/.."),
    *("/completion%00", "/completion%0a", "/completion%3Fx", "/completion%23x"),
]
spellings = pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)


@spellings
@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (CHATS, CHAT | {"messages": []}, "messages"),
        ("/v1/completions", {"prompt": []}, "prompt"),
        ("/completion", {"prompt": []}, "prompt"),
        ("/infill", {"grammar": "root ::= nothing"}, "grammar"),
    ],
)
async def test_the_policy_applies_however_its_route_is_spelled(rig, spell, path, body, param):
    upstream, client = await rig("llama")
    status, reply = await sent(client, posted(spell(path), body))
    assert (status, json.loads(reply)["error"]["param"], upstream.requests) == (400, param, [])


@spellings
@pytest.mark.parametrize("body", [b'{"grammar":"?","x":NaN}', '{"grammar":"?"}'.encode("utf-16")])
async def test_a_body_that_cannot_be_screened_is_not_relayed_to_a_route_that_generates(rig, spell, body):
    upstream, client = await rig("llama")
    assert (await sent(client, posted(spell("/infill"), body)))[0] == 400
    assert not upstream.requests


@pytest.mark.parametrize("path", REFUSED)
async def test_a_path_that_servers_read_differently_is_refused(rig, path):
    upstream, client = await rig("llama")
    status, reply = await sent(client, posted(path, {"prompt": "a"}))
    assert (status, json.loads(reply)["error"]["code"], upstream.requests) == (400, "invalid_path", [])


async def test_every_spelling_needs_the_key(rig):
    upstream, client = await rig("llama", api_keys=("k",))
    paths = [CHATS, "/completion", "/props", "/v1/models", "/chatshim/metrics", "/chatshim/health/x"]
    for path in [spell(path) for spell in SPELLINGS.values() for path in paths]:
        for method in ("GET", "POST", "DELETE", "OPTIONS"):
            assert (await sent(client, head(path, method=method)))[0] == 401, (method, path)
    assert not upstream.requests
    assert (await client.get("/props", bearer("k"))).status == 200


async def test_a_request_cannot_choose_its_upstream(rig, fake):
    upstream, client = await rig("llama")
    other = fake("vllm")
    host = other.url.removeprefix("http://")
    for target in (f"{other.url}/x", f"//{host}/x", f"/@{host}/x", f"/\\{host}/x", f"/{other.url}/x"):
        assert (await sent(client, head(target, f"X-Forwarded-Host: {host}", method="GET")))[0] == 404
    for target, method in [(host, "CONNECT"), (f"@{host}/x", "GET"), ("*", "OPTIONS")]:
        assert (await sent(client, head(target, method=method)))[0] == 400
    chosen = CHAT | {"model": other.url, "upstream": other.url, "api_base": other.url}
    assert (await client.post(CHATS, chosen, {"Host": host})).status == 200
    assert not other.requests
    assert {request.headers["Host"] for request in upstream.requests} == {f"127.0.0.1:{upstream.port}"}


@pytest.mark.parametrize("field", ["template", "chat_template"])
async def test_a_request_cannot_choose_a_template_file(rig, tmp_path, field):
    upstream, client = await rig("llama")
    (path := tmp_path / "t.jinja").write_text("from the file")
    await client.post(CHATS, CHAT | {field: str(path)})
    assert not any("from the file" in generation.prompt for generation in upstream.generations)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/models/m", "m"),
        ("//V1/Models/Org%2FName", "Org/Name"),
        ("/v1/models//models/A.gguf", "/models/A.gguf"),
    ],
)
async def test_a_model_keeps_the_name_by_which_it_was_asked_for(rig, path, name):
    _, client = await rig("llama")
    assert json.loads((await sent(client, head(path, method="GET")))[1])["id"] == name


async def test_chatshims_own_folder_is_never_relayed(rig):
    upstream, client = await rig("llama")
    assert (await client.post("/chatshim/health", {})).status == 404
    assert (await client.get("/chatshim/nothing/here")).status == 404
    assert not upstream.requests


@pytest.mark.parametrize(
    ("kind", "path", "owner"), [("vllm", "/completion", "llama.cpp"), ("llama", "/", "tgi")]
)
async def test_another_servers_native_route_is_a_404_that_says_so(rig, kind, path, owner):
    _, client = await rig(kind)
    reply = await client.post(path, {"prompt": "a", "inputs": "a"})
    assert reply.status == 404
    assert f"a route of {owner}" in reply.json["error"]["message"]


@pytest.mark.parametrize(("kind", "key"), [("llama", "content"), ("vllm", "choices")])
async def test_completions_without_v1_is_native_only_on_llama_cpp(rig, kind, key):
    _, client = await rig(kind)
    assert key in (await client.post("/completions", {"prompt": "a", "max_tokens": 9})).json
