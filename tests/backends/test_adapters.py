"""What must mean the same on every server, shown on scripted ones."""

import pytest

from tests.servers.script import END, Error

USER = [{"role": "user", "content": "Name a river."}]
CHAT = "/v1/chat/completions"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def content(reply):
    return "".join(
        event["choices"][0]["delta"].get("content", "") for event in reply.events if event["choices"]
    )


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
@pytest.mark.parametrize("stops", [["six seven"], [*"QWXYZ", "six seven"], ["ix s"]])
async def test_any_stop_cuts_the_reply_and_leaves_its_usage(proxy, any_fake, chats_as, stops):
    any_fake.script("five six seven eight nine")
    chatshim = await proxy(any_fake, chats_as=chats_as)
    reply = (await chatshim.post(CHAT, {"messages": USER, "stop": stops})).json
    (choice,) = reply["choices"]
    assert choice["message"]["content"] == "five six seven".partition(stops[-1])[0]
    assert choice["finish_reason"] == "stop"
    assert reply["usage"]["prompt_tokens"] == len(any_fake.prompt_ids())
    assert reply["usage"]["completion_tokens"] == 3


async def test_text_that_only_begins_a_stop_survives_the_limit(proxy, any_fake):
    any_fake.script("five six seven")
    body = {"messages": USER, "stop": ["six eight", ""], "max_tokens": 2, "stream": True}
    reply = await (await proxy(any_fake)).post(CHAT, body)
    assert content(reply) == "five six"
    assert reply.events[-1]["choices"][0]["finish_reason"] == "length"


async def test_a_stop_can_be_kept(proxy, any_fake):
    any_fake.script("five six seven")
    body = {"prompt": "four", "stop": "si", "include_stop_str_in_output": True}
    reply = await (await proxy(any_fake)).post("/v1/completions", body)
    assert reply.json["choices"][0]["text"] == "five si"


async def test_a_control_token_is_hidden_but_works_as_a_stop(proxy, any_fake):
    any_fake.default = ["five<file_sep> six"]
    chatshim = await proxy(any_fake)
    asked = [{}, {"stop": "<file_sep>"}, {"skip_special_tokens": False}]
    replies = [await chatshim.post("/v1/completions", {"prompt": "four"} | fields) for fields in asked]
    assert [reply.json["choices"][0]["text"] for reply in replies] == [
        "five six",
        "five",
        "five<file_sep> six",
    ]


async def test_scores_cover_the_text_and_not_the_stop(proxy, any_fake):
    any_fake.script("five six seven eight")
    body = {"prompt": "four", "stop": " seven eight", "logprobs": 2}
    (choice,) = (await (await proxy(any_fake)).post("/v1/completions", body)).json["choices"]
    assert choice["logprobs"]["tokens"] == ["five", " six"]
    assert choice["logprobs"]["text_offset"] == [0, 4]


@pytest.mark.parametrize("stream", [False, True])
async def test_scores_on_the_chat_route_leave_out_the_end(proxy, any_fake, stream):
    any_fake.script("five six")
    body = {"messages": USER, "logprobs": True, "top_logprobs": 2, "stream": stream}
    reply = await (await proxy(any_fake, chats_as="chat")).post(CHAT, body)
    parts = [part["choices"][0]["logprobs"] for part in (reply.events if stream else [reply.json])]
    scores = [score for part in parts if part for score in part["content"]]
    assert [(score["token"], len(score["top_logprobs"])) for score in scores] == [("five", 2), (" six", 2)]


async def test_a_character_split_over_tokens_arrives_whole(proxy, any_fake):
    any_fake.script("a 🦀 é")
    reply = await (await proxy(any_fake)).post(CHAT, {"messages": USER, "stream": True})
    assert content(reply) == "a 🦀 é"


async def test_no_tokens_at_all(proxy, any_fake):
    body = {"prompt": "one two", "max_tokens": 0, "echo": True}
    reply = (await (await proxy(any_fake)).post("/v1/completions", body)).json
    assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("one two", "length")
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (2, 0)
    assert not any_fake.generations


@pytest.mark.parametrize("chats_as", ["completion", "chat"])
async def test_an_error_under_status_200_gets_its_own_status(proxy, any_fake, chats_as):
    status = 422 if any_fake.kind == "tgi" else 400
    any_fake.script(Error("Input validation error: no", status))
    reply = await (await proxy(any_fake, chats_as=chats_as)).post(CHAT, {"messages": USER, "stream": True})
    assert (reply.status, reply.json["error"]["message"]) == (400, "Input validation error: no")


async def test_a_stream_with_no_final_event_has_failed(proxy, any_fake):
    any_fake.script("five six", END)
    reply = await (await proxy(any_fake)).post(CHAT, {"messages": USER, "stream": True})
    assert reply.events[-1]["error"]["code"] == "upstream_error"
    assert "[DONE]" not in reply.text


async def test_an_image_takes_the_chat_route(proxy, any_fake):
    parts = [{"type": "text", "text": "What"}, {"type": "text", "text": "is it?"}, IMAGE]
    reply = await (await proxy(any_fake)).post(
        "/chatshim/explain", {"messages": [{"role": "user", "content": parts}]}
    )
    assert reply.json["upstream"]["path"] == CHAT
    assert reply.json["upstream"]["body"]["messages"][0]["content"] == [
        {"type": "text", "text": "What\nis it?"},
        IMAGE,
    ]


async def test_a_stop_at_once_ends_a_prefill_and_opens_no_new_turn(proxy, any_fake):
    any_fake.script("\nMore")
    body = {"messages": [*USER, {"role": "assistant", "content": "Title: Rivers"}], "stop": "\n"}
    reply = await (await proxy(any_fake)).post(CHAT, body)
    assert (reply.json["choices"][0]["message"]["content"], len(any_fake.generations)) == ("", 1)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"stop_token_ids": 5}, "stop_token_ids"),
        ({"stop": [f"{n:4000}" for n in range(20)]}, "stop"),
        ({"guided_json": '{"schema":' * 600 + "{}" + "}" * 600}, None),
        ({"prompt": "a" * 100_000, "echo": True, "n": 1000, "max_tokens": 0}, "echo"),
    ],
)
async def test_a_request_that_would_cost_too_much_or_break_the_adapter_is_refused(proxy, fake, fields, param):
    reply = await (await proxy(fake("vllm"))).post("/v1/completions", {"prompt": "a"} | fields)
    assert (reply.status, reply.json["error"]["param"]) == (400, param)
