"""No request that a real client library was seen to send is refused for its form."""

import json

import pytest

from tests.corpus import shared_file
from tests.servers.fake_llama import FakeLlama
from tests.servers.proxy import Client, chatshim_process, config_for
from tests.servers.script import Answer
from tests.servers.tgi import Tgi

ROWS = [
    json.loads(line) for line in shared_file("data/client-requests.jsonl").read_text("utf-8").splitlines()
]


@pytest.fixture(scope="module")
def served():
    """Replies are cut short, so that what the scripted model says is never held against a schema."""
    with FakeLlama() as llama, Tgi() as tgi:
        llama.default = tgi.default = ["word " * 600]
        llama.routes["/v1/embeddings"] = Answer(body={"data": []})
        config = config_for(llama, defaults={"max_tokens": 2})
        with chatshim_process(config=config) as openai_like, chatshim_process(tgi.url) as native:
            yield openai_like, native


async def with_live_references(body, client):
    """The recorded ids were another server's."""
    if '"item_reference"' not in json.dumps(body):
        return body
    live = {"id": (await client.post("/v1/responses", {"input": "Hello."})).json["output"][0]["id"]}
    items = [item | live if item.get("type") == "item_reference" else item for item in body["input"]]
    return body | {"input": items}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['client']}-{row['scenario']}")
async def test_a_recorded_request_is_answered(row, served):
    async with Client(served[row["path"] == "/"].url) as client:
        reply = await client.post(row["path"], await with_live_references(row["body"], client))
    assert reply.status == 200, reply.text
    assert not [event for event in reply.events if "error" in event]
