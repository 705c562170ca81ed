"""Events become one valid response, whether whole or streamed."""

import json
import re

import pytest
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from chatshim.api.responses import ResponsesCodec, StoredHistory
from chatshim.errors import ApiError
from chatshim.events import (
    CallArguments,
    CallStart,
    Extra,
    Finish,
    Logprob,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Usage,
)
from tests.api.test_responses import SEA, SEARCH
from tests.conformance.openai_api import conforms

BODY = {"model": "m", "input": "Tide?", "tools": [{"name": "moon"}, SEA, SEARCH], "top_logprobs": 1}
STOP, CUT, CALLED = Finish("stop"), Finish("length"), Finish("tool_calls")
AWKWARD = '100%b %d\n\n"é\0'
SCORE = Logprobs([Logprob("a", -1.0, top=[Logprob("b", -0.5)])])
SDK_EVENT = TypeAdapter(ResponseStreamEvent)


def call(name, *fragments, index=0):
    return [CallStart(index, f"call_{index}", name), *(CallArguments(index, text) for text in fragments)]


def message(text, status="completed"):
    return {"type": "message", "status": status, "text": text}


CASES = {
    "text": ([Text("a"), Text(AWKWARD), STOP], [message("a" + AWKWARD)]),
    "nothing": ([STOP], [message("")]),
    "cut text": ([Text("a"), CUT], [message("a", "incomplete")]),
    "scored": ([SCORE, Text("a"), SCORE, STOP], [message("a")]),
    "extra": ([Text("a"), Extra({"timings": 1, "id": "theirs"}, {}), STOP], [message("a")]),
    "only thought": ([Reasoning("h"), STOP], [{"type": "reasoning", "text": "h"}, message("")]),
    "cut thought": ([Reasoning("h"), CUT], [{"type": "reasoning", "status": "incomplete"}]),
    "everything": (
        [
            Reasoning("h"),
            Reasoning("m"),
            Text("a"),
            *call("moon", "{", "}"),
            *call("sea__tide", index=1),
            CALLED,
        ],
        [
            {"summary": [{"type": "summary_text", "text": "hm"}], "text": "hm"},
            message("a"),
            {"type": "function_call", "name": "moon", "call_id": "call_0", "arguments": "{}"},
            {"type": "function_call", "name": "tide", "namespace": "sea"},
        ],
    ),
    "bare name": ([*call("tide", "{}"), CALLED], [{"name": "tide", "namespace": "sea"}]),
    "cut call": ([*call("moon", '{"a'), CUT], [{"arguments": '{"a', "status": "incomplete"}]),
    "custom": (
        [*call("sea__patch", '{"input": "a\\', 'nb"}'), CALLED],
        [{"type": "custom_tool_call", "name": "patch", "namespace": "sea", "input": "a\nb"}],
    ),
    "custom, misnamed": ([*call("sea__patch", '{"text": "a"}'), CALLED], [{"input": "a"}]),
    "custom, no string": ([*call("sea__patch", '{"a": 1}'), CALLED], [{"input": '{"a": 1}'}]),
}


def codec_for(**body):
    return ResponsesCodec(StoredHistory(), BODY | body, {})


def whole(events, **body):
    reply = Reply()
    reply.add(events)
    return conforms(json.loads(codec_for(**body).whole([reply], Usage(5, 3, 2))))


def parsed(data):
    frames = [frame.removeprefix("event: ").split("\ndata: ") for frame in data.decode().split("\n\n")[:-1]]
    events = [conforms(json.loads(text)) for _, text in frames]
    assert [name for name, _ in frames] == [event["type"] for event in events]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def streamed(events):
    codec = codec_for(stream=True)
    return parsed(b"".join(codec.chunks(0, [event]) for event in events) + codec.end(Usage(5, 3, 2)))


def text_of(item):
    return item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))


def anonymous(response):
    return json.loads(re.sub(r"_[0-9a-f]{32}|(?<=_at\": )\d+", "0", json.dumps(response)))


@pytest.mark.parametrize(("events", "expected"), CASES.values(), ids=CASES)
def test_events_become_items(events, expected):
    response = whole(events)
    for item, wanted in zip(response["output"], expected, strict=True):
        assert wanted.items() <= {**item, "text": text_of(item)}.items()
    cut = ("incomplete", {"reason": "max_output_tokens"})
    assert (response["status"], response["incomplete_details"]) == (
        cut if CUT in events else ("completed", None)
    )


@pytest.mark.parametrize("events", [events for events, _ in CASES.values()], ids=CASES)
def test_a_stream_adds_up_to_the_whole(events):
    stream = streamed(events)
    final = stream[-1]["response"]
    assert anonymous(final) == anonymous(whole(events))
    ends = ["response.created", "response.in_progress", f"response.{final['status']}"]
    assert [event["type"] for event in stream if "response" in event] == ends
    places = [event["output_index"] for event in stream[2:-1]]
    assert places == sorted(places)
    for index, item in enumerate(final["output"]):
        added, *told, done = [event for event in stream if event.get("output_index") == index]
        assert (added["item"]["id"], done["item"]) == (item["id"], item)
        assert {event["item_id"] for event in told} == {item["id"]}
        deltas = [event for event in told if "delta" in event and "summary_index" not in event]
        assert "".join(event["delta"] for event in deltas) == text_of(item)

    state = ResponseStreamState(input_tools=omit, text_format=omit)
    for event in stream:
        state.handle_event(SDK_EVENT.validate_python(event))


def test_text_after_a_call_is_a_new_message():
    output = streamed([Text("a"), *call("moon", "{}"), Text("b"), CALLED])[-1]["response"]["output"]
    assert [text_of(item) for item in output] == ["a", "{}", "b"]


def test_scores_go_with_their_text():
    (delta,) = [event for event in streamed([SCORE, Text("a"), STOP]) if "delta" in event]
    assert [(one["token"], one["top_logprobs"][0]["token"]) for one in delta["logprobs"]] == [("a", "b")]


@pytest.mark.parametrize("body", [{"store": False}, {"include": ["reasoning.encrypted_content"]}])
def test_a_stateless_client_can_hand_reasoning_back(body):
    packed = whole([Reasoning("hm"), STOP], **body)["output"][0]["encrypted_content"]
    items = [{"type": "reasoning", "summary": [], "encrypted_content": packed}]
    assert codec_for(input=items).request.messages[0].reasoning == "hm"


@pytest.mark.parametrize("before", [[], [Text("a")]])
@pytest.mark.parametrize(
    ("status", "code"), [(502, "server_error"), (429, "rate_limit_exceeded"), (422, "invalid_prompt")]
)
def test_a_failure_is_told_in_every_form(before, status, code):
    codec = codec_for(stream=True)
    start = codec.chunks(0, before) if before else b""
    first, *_, error, failed = parsed(start + codec.fail(ApiError(status, "No.", code="own")))
    assert first["type"] == "response.created"
    assert (error["type"], error["code"], error["message"]) == ("error", "own", "No.")
    assert (error["error"]["code"], error["error"]["message"]) == ("own", "No.")
    assert (failed["type"], failed["response"]["error"]) == (
        "response.failed",
        {"code": code, "message": "No."},
    )
    assert [item["status"] for item in failed["response"]["output"]] == ["incomplete"] * len(before)
