"""`/v1/responses` over HTTP, and what it remembers."""

import json

import pytest

from tests.conformance.openai_api import conforms
from tests.servers.script import RESET

ANN, BOB = ({"Authorization": f"Bearer {key}"} for key in ("ann", "bob"))


@pytest.fixture
def server(fake):
    return fake("llama", context=10**6)


@pytest.fixture
async def client(server, proxy):
    return await proxy(server)


async def create(client, headers=ANN, path="/v1/responses", **body):
    reply = await client.post(path, {"model": "m", "input": "One?", **body}, headers)
    assert reply.status == 200, reply.text
    return conforms(reply.events[-1]["response"] if body.get("stream") else reply.json)


async def refusal(client, headers=ANN, **body):
    reply = await client.post("/v1/responses", {"model": "m", "input": "One?", **body}, headers)
    return reply.status, conforms(reply.json)["error"]


def reference(response):
    return {"type": "item_reference", "id": response["output"][0]["id"]}


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/v1/responses", "/responses"])
async def test_a_response_is_retrieved_until_it_is_deleted(client, path, stream):
    response = await create(client, path=path, stream=stream, metadata={"a": "b"})
    assert response["output"][0]["content"][0]["text"] == "Hello there!"
    place = f"{path}/{response['id']}"
    assert (await client.get(place, ANN)).json == response
    deleted = await client.request("DELETE", place, headers=ANN)
    assert deleted.json == {"id": response["id"], "object": "response", "deleted": True}
    assert [(await client.request(way, place, headers=ANN)).status for way in ("GET", "DELETE")] == [404, 404]


async def test_a_chain_and_references_give_the_prompt_of_the_whole_chat(server, client):
    server.script("Uno.")
    server.script("Dos.")
    first = await create(client, instructions="Not carried over.", stream=True)
    second = await create(client, input=[user("One?"), reference(first), user("Two?")])
    await create(client, input="Three?", instructions="Be brief.", previous_response_id=second["id"])
    chained = server.prompt_ids()
    turns = zip(["user", "assistant"] * 3, ["One?", "Uno.", "Two?", "Dos.", "Three?"], strict=False)
    messages = [{"role": role, "content": text} for role, text in [("system", "Be brief."), *turns]]
    await client.post("/v1/chat/completions", {"messages": messages})
    assert server.prompt_ids() == chained


@pytest.mark.parametrize(("store", "asker"), [(True, BOB), (True, {}), (False, ANN)])
async def test_a_miss_names_the_way_out(client, store, asker):
    response = await create(client, store=store)
    assert (await client.get(f"/v1/responses/{response['id']}", asker)).status == 404
    assert (await client.request("DELETE", f"/v1/responses/{response['id']}", headers=asker)).status == 404
    for body, expected in [
        ({"previous_response_id": response["id"]}, (400, "previous_response_id")),
        ({"input": [user("One?"), reference(response)]}, (404, "input[1]")),
        ({"input": [{"id": "../" * 500}]}, (404, "input[0]")),
    ]:
        status, error = await refusal(client, asker, **body)
        assert (status, error["param"]) == expected
        assert "in full in 'input'" in error["message"]


async def test_a_chain_with_a_lost_link_is_refused(client):
    first = await create(client)
    second = await create(client, previous_response_id=first["id"])
    await client.request("DELETE", f"/v1/responses/{first['id']}", headers=ANN)
    status, error = await refusal(client, previous_response_id=second["id"])
    assert (status, error["code"]) == (400, "previous_response_not_found")
    assert first["id"] in error["message"]


async def test_a_chain_in_use_takes_linear_space_and_outlives_newer_responses(server, proxy):
    """Forty turns fit in this store only if each holds just itself."""
    client = await proxy(server, config={"limits": {"store_bytes": 48 * 4096}})
    idle = await create(client)
    last = await create(client, input="The first turn.")
    for _ in range(40):
        await create(client)
        await create(client)
        last = await create(client, input="word " * 200, previous_response_id=last["id"])
    assert "The first turn." in server.generations[-1].prompt
    assert (await client.get(f"/v1/responses/{idle['id']}", ANN)).status == 404


async def test_references_cannot_multiply_a_request_past_its_limit(server, proxy):
    client = await proxy(server, config={"limits": {"body_bytes": 10_000}})
    status, error = await refusal(client, input=[reference(await create(client))] * 100)
    assert (status, error["code"]) == (413, "request_too_large")


async def test_a_response_too_large_to_store_is_delivered_and_says_so(server, proxy):
    client = await proxy(server, config={"limits": {"store_bytes": 1000}})
    reply = await client.post("/v1/responses", {"input": "One?"})
    assert (reply.status, "not-stored" in reply.headers["x-chatshim-changes"]) == (200, True)
    assert reply.json["store"] is False


async def test_a_large_response_is_stored_before_its_stream_ends(client):
    response = await create(client, stream=True, metadata={"a": "b" * 2_000_000})
    assert (await client.get(f"/v1/responses/{response['id']}", ANN)).json == response


async def test_input_items_list_the_whole_chain_in_pages(client):
    first = await create(client, input="One?")
    turns = [{"role": "user", "content": text} for text in ("Two?", "Three?")]
    second = await create(client, input=turns, previous_response_id=first["id"])
    path = f"/v1/responses/{second['id']}/input_items"
    page = conforms((await client.get(f"{path}?limit=1", ANN)).json, schema="ResponseItemList")
    assert (page["data"][0]["content"][0]["text"], page["has_more"]) == ("Three?", True)
    items = [
        item
        async for item in client.openai.responses.input_items.list(
            second["id"], limit=3, order="asc", extra_headers=ANN
        )
    ]
    answer = first["output"][0]["content"][0]["text"]
    assert [item.content[0].text for item in items] == ["One?", answer, "Two?", "Three?"]
    for query in ("limit=0", "order=up", "after=other"):
        assert (await client.get(f"{path}?{query}", ANN)).json["error"]["param"] == query.partition("=")[0]
    assert (await client.get(path, BOB)).status == 404


async def test_input_tokens_count_the_stored_turns_too(client):
    asked = {"input": "Two?", "previous_response_id": (await create(client, input="One?"))["id"]}
    counted = await client.openai.responses.input_tokens.count(**asked, extra_headers=ANN)
    assert counted.input_tokens == (await create(client, **asked))["usage"]["input_tokens"]


async def test_a_stream_that_breaks_fails(server, client):
    server.script("Hello", RESET)
    events = (await client.post("/v1/responses", {"input": "One?", "stream": True})).events
    assert [conforms(event)["type"] for event in events[-2:]] == ["error", "response.failed"]


@pytest.mark.parametrize(
    ("method", "rest"),
    [("POST", "compact"), ("POST", "a/cancel"), ("GET", "a/other"), ("GET", "a?stream=true")],
)
async def test_other_actions_are_refused_by_name(client, method, rest):
    reply = await client.request(method, f"/v1/responses/{rest}")
    assert reply.status == 400
    assert rest.removeprefix("a")[1:].partition("=")[0] in json.dumps(reply.json["error"])


@pytest.mark.parametrize("any_server", ["llama", "vllm", "tgi"], indirect=True)
async def test_a_real_model_calls_a_tool_and_reads_its_result(any_server, proxy):
    client = await proxy(any_server, defaults={"temperature": 0})
    parameters = {"type": "object", "properties": {"port": {"enum": ["Cork"]}}, "required": ["port"]}
    tools = [{"type": "function", "name": "tide", "parameters": parameters, "strict": True}]
    choice = {"type": "function", "name": "tide"}
    first = await create(client, tools=tools, tool_choice=choice, stream=True, max_output_tokens=60)
    (call,) = first["output"]
    assert json.loads(call["arguments"]) == {"port": "Cork"}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "low"}
    second = await create(client, input=[result], previous_response_id=first["id"], max_output_tokens=3)
    assert second["output"][0]["content"][0]["text"]
