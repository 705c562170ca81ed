"""What is typed is not lost, what is shown is current, and what matters is on screen."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.inspector.actions import (
    IN_BROWSER,
    button,
    expect_messages,
    last_message,
    open_tab,
    press,
    type_json,
    user,
)

pytestmark = IN_BROWSER

SYSTEM = "You answer in one sentence."


async def test_a_typed_chat_outlives_an_example_a_removal_another_tab_and_a_reload(page):
    await last_message(page).fill("Mine")
    await page.reload()
    await expect_messages(page, SYSTEM, "Mine")

    await press(page, "Force JSON")
    await page.reload()
    await press(page, "Undo")
    await expect_messages(page, SYSTEM, "Mine")
    await press(page, "Redo")
    await expect_messages(page, "Describe Lisbon.")
    await press(page, "Undo")

    await button(page, "Remove message").last.click()
    await expect_messages(page, SYSTEM)
    await press(page, "Undo")
    await open_tab(page, "Raw prompt")
    await page.get_by_role("textbox", name="Raw prompt").fill("Once upon")
    await expect(page.locator("#tokens")).to_have_text("Once upon")
    await open_tab(page, "Chat")
    await expect_messages(page, SYSTEM, "Mine")


async def test_a_mistake_in_one_box_is_kept_while_another_is_edited(page):
    fields = page.get_by_label("Other fields", exact=True)
    await fields.fill('{"seed": ')
    await press(page, "+ Add message")
    await page.keyboard.type("Because")
    await expect(page.locator("#error")).to_contain_text("Other fields: not valid JSON")
    await expect(page.locator("#outdated")).to_contain_text("earlier request")
    await fields.press("Control+End")
    await page.keyboard.type("7}")
    await expect(page.locator("#tokens")).to_contain_text("Because")
    await expect(page.locator("#error")).to_be_hidden()


async def test_while_the_server_is_paused_the_old_prompt_is_marked_and_the_old_error_goes(page, server):
    await type_json(page, {"messages": "no list"})
    await expect(page.locator("#error")).to_contain_text("messages")
    resumed, handle = asyncio.Event(), server.handle

    async def paused(*request):
        await resumed.wait()
        return await handle(*request)

    server.handle = paused
    try:
        await type_json(page, {"messages": [user("Still there?")]})
        await expect(page.locator("#outdated")).to_contain_text(
            "Waiting for the server. This is the prompt of an"
        )
        await expect(page.locator("#plan")).to_have_class(re.compile("stale"))
        await expect(page.locator("#error")).to_be_hidden()
    finally:
        del server.handle
        server.loop.call_soon_threadsafe(resumed.set)
    await expect(page.locator("#tokens")).to_contain_text("Still there?")
    await expect(page.locator("#outdated")).to_be_hidden()


async def test_a_passing_failure_is_tried_again_without_an_edit(page):
    await page.route("**/explain?*", lambda route: route.fulfill(status=502))
    await last_message(page).fill("Retried")
    await expect(page.locator("#error")).to_have_text("The answer was HTTP 502.")
    await page.unroute_all()
    await expect(page.locator("#tokens")).to_contain_text("Retried")
    await expect(page.locator("#error")).to_be_hidden()


async def test_every_token_of_a_long_prompt_can_be_reached(page):
    prompt = "word " * 7500 + "walrus" + " word" * 7500
    await type_json(page, {"prompt": prompt})
    await expect(page.locator("#tokens")).to_contain_text("walrus")
    assert await page.locator("#tokens").text_content() == prompt
    assert await page.locator("#tokens .token").count() < 5000
    await page.locator("#tokens").evaluate(
        "(box) => (box.scrollTop = (box.scrollHeight - box.clientHeight) / 2)"
    )
    await expect(page.locator("#tokens .token", has_text="wal")).to_have_attribute(
        "title", re.compile(r"Token \d+")
    )


@pytest.mark.parametrize("width", [1280, 390])
async def test_in_a_long_chat_the_reply_the_prompt_and_the_error_are_on_screen(page, server, width):
    await page.set_viewport_size({"width": width, "height": 720})
    turns = [{"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn}"} for turn in range(61)]
    await type_json(page, {"messages": turns})
    await open_tab(page, "Chat")
    await last_message(page).fill("The walrus")
    await expect(page.locator("#tokens")).to_contain_text("walrus")
    server.script("Line\n" * 80, "End")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#keep")).to_be_in_viewport()
    await expect(button(page, "Send")).to_be_in_viewport()
    assert await page.locator("#reply-body").evaluate(
        "(box) => box.scrollHeight - box.scrollTop - box.clientHeight < 2"
    )
    if width > 1000:
        await expect(last_message(page)).to_be_in_viewport()
        await expect(page.locator("#tokens .control").last).to_be_in_viewport()

    await page.get_by_text("Other fields", exact=True).click()
    await page.get_by_label("Other fields", exact=True).fill('{"n": "many"}')
    await expect(page.locator("#error")).to_be_in_viewport()
