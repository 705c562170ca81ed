"""Requests recorded from real client libraries are answered."""

import json

import pytest

from tests.conformance.sdk import ask, client_for
from tests.corpus import shared_file
from tests.servers.proxy import chatshim_process, config_for

NOT_PLAIN = {"tools", "functions", "response_format", "structured_outputs"}


def plain_requests():
    """Each distinct plain chat or completions body, under the first client that sent it."""
    found = {}
    for row in map(json.loads, shared_file("data/client-requests.jsonl").read_text("utf-8").splitlines()):
        if row["path"].endswith("/completions") and not NOT_PLAIN & row["body"].keys():
            case = pytest.param(row["body"], id=f"{row['client']}-{row['scenario']}")
            found.setdefault(json.dumps(row["body"], sort_keys=True), case)
    return list(found.values())


@pytest.fixture(scope="session")
def brief(any_server):
    """The bodies go unchanged, so it is the config that keeps the replies short."""
    defaults = {"max_tokens": 4, "temperature": 0, "stop": ["e", " "]}
    with (
        chatshim_process(config=config_for(any_server, defaults=defaults)) as chatshim,
        client_for(chatshim) as sdk,
    ):
        yield sdk


@pytest.mark.parametrize("body", plain_requests())
def test_a_plain_request_is_answered(body, brief):
    prompts = body["prompt"] if isinstance(body.get("prompt"), list) else [None]
    finishes = [choice.finish for choice in ask(brief, **body).choices]
    assert len(finishes) == len(prompts)
    assert set(finishes) <= {"stop", "length"}
