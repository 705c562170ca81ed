"""What a release stored opens in every later one. The files under `format-1/` are never written again.

Each holds a conversation of three responses under the key "ann", which `responses.json` lists.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.servers.valkey import connect

FORMAT_1 = Path(__file__).parent / "format-1"
ANN = {"Authorization": "Bearer ann"}


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, tmp_path):
    if request.param == "sqlite":
        return str(shutil.copy(FORMAT_1 / "store.sqlite3", tmp_path))
    valkey = request.getfixturevalue("valkey")
    with connect(valkey) as client:
        for command in json.loads((FORMAT_1 / "redis.json").read_bytes()):
            client.execute_command(*command)
    return valkey.url


async def test_a_conversation_in_format_1_is_whole_and_goes_on(server, proxy, stored):
    client = await proxy(server, config={"store": stored})
    responses = json.loads((FORMAT_1 / "responses.json").read_bytes())
    assert [(await client.get(f"/v1/responses/{one['id']}", ANN)).json for one in responses] == responses

    body = {"input": "And in Brest?", "previous_response_id": responses[-1]["id"]}
    assert (await client.post("/v1/responses", body, ANN)).json["store"] is True
    prompt = server.generations[-1].prompt
    said = ["Name a port.", "Cork – Corcaigh.", "Its tide?", '"port": "Cork"', "low at 14:05", "It is low."]
    assert sorted(said, key=prompt.index) == said
