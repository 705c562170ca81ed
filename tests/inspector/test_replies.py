"""Sending in each API, and carrying the conversation on."""

import re

import pytest
from playwright.async_api import expect

from tests.inspector.actions import (
    IN_BROWSER,
    MARKUP,
    WEATHER_CALL,
    button,
    expect_messages,
    last_message,
    open_tab,
    press,
    read_json,
    type_json,
    user,
)
from tests.servers.model import EOS
from tests.servers.script import STALL, Error, Gate

pytestmark = IN_BROWSER

WEATHER = {
    "name": "get_weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
THOUGHT = "<think>\nHmm.\n</think>\n\n"


async def test_a_reply_streams_and_can_be_kept_stopped_or_fail(page, server):
    server.script("One,", gate := Gate(), " two.")
    await press(page, "Send")
    await expect(page.locator("#reply-parts")).to_have_text("One,")
    gate.open()
    await press(page, "Add to the chat")
    await expect(page.locator("#tokens")).to_contain_text(f"assistant\nOne, two.{EOS}")
    await expect(last_message(page)).to_be_focused()

    server.script("Three", STALL)
    await press(page, "Send")
    await expect(page.locator("#reply-parts")).to_have_text("Three")
    await press(page, "Stop")
    await expect(page.locator("#reply-state")).to_have_text("Stopped")
    await press(page, "Add to the chat")
    await expect(page.locator("#tokens")).to_contain_text(f"assistant\nThree{EOS}")

    server.script("Four", Error(MARKUP))
    await press(page, "Send")
    await expect(page.locator("#reply-error")).to_contain_text(MARKUP)
    await expect(page.locator("#keep")).to_be_hidden()
    await last_message(page).fill("Again")
    await expect(page.locator("#reply-error")).to_be_hidden()


async def test_a_double_click_sends_once_and_stops_nothing(page, server):
    server.script("One,", gate := Gate(), " two.")
    await button(page, "Send").dblclick(delay=50)
    await expect(page.locator("#reply-parts")).to_have_text("One,")
    gate.open()
    await expect(page.locator("#reply-state")).to_contain_text("Finished: stop")
    assert len(server.generations) == 1


@pytest.mark.parametrize("model", ["first", "second"])
async def test_reasoning_is_shown_apart_and_kept_on_the_json_tab(page, server, model):
    server.script(THOUGHT, "Blue.")
    await type_json(page, {"model": model, "messages": [user("Colour?")]})
    await press(page, "Send")
    await expect(page.locator("#reply-parts .reasoning pre")).to_have_text("Hmm.")
    await expect(page.locator("#reply-parts .text pre")).to_have_text("Blue.")
    await press(page, "Add to the chat")
    reply = {"role": "assistant", "content": "Blue.", "reasoning_content": "Hmm."}
    assert (await read_json(page))["messages"] == [user("Colour?"), reply, user("")]


async def test_a_reply_is_offered_only_to_the_chat_that_it_answers(page, server):
    server.script("One,", gate := Gate(), " two.")
    await press(page, "Send")
    await expect(page.locator("#reply-parts")).to_have_text("One,")
    await press(page, "Force JSON")
    gate.open()
    await expect(page.locator("#reply-state")).to_contain_text("Finished")
    await expect(page.locator("#reply-outdated")).to_be_visible()
    await expect(page.locator("#keep")).to_be_hidden()
    await press(page, "Undo")
    await press(page, "Add to the chat")
    await expect_messages(page, "You answer in one sentence.", "Why is the sky blue?", "One, two.", "")


@pytest.mark.parametrize(
    ("fields", "texts"), [({}, ["One, two."]), ({"continue_final_message": False}, ["One,", " two."])]
)
async def test_a_reply_joins_the_last_turn_only_if_it_continued_it(page, server, fields, texts):
    server.script(" two.")
    await type_json(page, {"messages": [user("Count."), {"role": "assistant", "content": "One,"}], **fields})
    await open_tab(page, "Chat")
    await press(page, "Send")
    await press(page, "Add to the chat")
    await expect_messages(page, "Count.", *texts, "")


async def test_the_tools_example_calls_and_then_answers(page, server):
    server.script(WEATHER_CALL)
    await press(page, "Tools")
    await press(page, "Send")
    await expect(page.locator("#reply-parts h3")).to_have_text("Call to get_weather")
    await press(page, "Add to the chat")
    await page.keyboard.type("Sleet")
    await expect(page.locator("#tokens")).to_contain_text(re.compile('"Oslo".*tool_response.*Sleet', re.S))

    server.script("It sleets.")
    await press(page, "Send")
    await expect(page.locator("#reply-state")).to_contain_text("Finished: stop")
    await expect(page.locator("#reply-parts")).to_have_text("It sleets.")


async def test_a_call_that_was_stopped_is_left_out_of_the_chat(page, server):
    server.script("Looking.\n", WEATHER_CALL.partition("Oslo")[0], STALL)
    await press(page, "Tools")
    await press(page, "Send")
    await expect(page.locator("#reply-parts h3")).to_have_text("Call to get_weather")
    await press(page, "Stop")
    await press(page, "Add to the chat")
    assert (await read_json(page))["messages"][1].keys() == {"role", "content"}


async def test_a_responses_body_is_sent_and_carried_on(page, server):
    server.script(THOUGHT, WEATHER_CALL)
    await type_json(
        page, {"instructions": "Be brief.", "input": "Oslo?", "tools": [{"type": "function", **WEATHER}]}
    )
    await open_tab(page, "Chat")
    await expect_messages(page, "Be brief.", "Oslo?")
    await press(page, "Send")
    await expect(page.locator("#reply-parts h3")).to_have_text(["Reasoning", "Call to get_weather"])
    await expect(page.locator("#reply-parts .reasoning pre")).to_have_text("Hmm.")
    await press(page, "Add to the chat")
    await page.keyboard.type("Sleet")
    await expect(page.locator("#tokens")).to_contain_text(re.compile('"Oslo".*tool_response.*Sleet', re.S))

    server.script("It sleets.")
    await press(page, "Send")
    await expect(page.locator("#reply-state")).to_contain_text(re.compile("Finished: completed · [1-9]"))
    await press(page, "Add to the chat")
    await expect(page.locator("#tokens")).to_contain_text(f"It sleets.{EOS}")


async def test_an_anthropic_body_goes_to_its_route_and_is_carried_on_in_blocks(page, server):
    server.script(THOUGHT, "Looking.", WEATHER_CALL)
    tool = {"name": WEATHER["name"], "input_schema": WEATHER["parameters"]}
    await type_json(page, {"system": "Be brief.", "messages": [user("Oslo?")], "tools": [tool]})
    await open_tab(page, "Chat")
    await expect_messages(page, "Be brief.", "Oslo?")
    await press(page, "Send")
    await expect(page.locator("#reply-state")).to_contain_text(re.compile(r"Finished: tool_use · \d+ tokens"))
    await expect(page.locator("#reply-parts pre")).to_have_text(["Hmm.", "Looking.", re.compile("Oslo")])
    await press(page, "Add to the chat")
    await page.keyboard.type("Sleet")
    carried_on = re.compile('Be brief.*Looking.*"Oslo".*tool_response.*Sleet', re.S)
    await expect(page.locator("#tokens")).to_contain_text(carried_on)
    _, reply, result = (await read_json(page))["messages"]
    assert [block["type"] for block in reply["content"]] == ["thinking", "text", "tool_use"]
    call_id = reply["content"][2]["id"]
    assert result == user([{"type": "tool_result", "tool_use_id": call_id, "content": "Sleet"}])
