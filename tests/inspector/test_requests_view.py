"""The Requests view, on an app's real requests."""

import json

from playwright.async_api import expect

from tests.inspector.actions import IN_BROWSER, MARKUP, button, press, user
from tests.servers.script import Gate

pytestmark = IN_BROWSER

RECORD = {"record": 10}
CHATS = "/v1/chat/completions"


def rows(page):
    return page.locator("#recordings button")


async def test_a_timestamp_is_marked_live_and_recorded_text_stays_text(llama, proxy, visit):
    client = await proxy(llama, config=RECORD)
    page = await visit(f"{client.url}/chatshim/")
    await page.get_by_role("link", name="Requests").click()
    await expect(page.locator("#recordings-notice")).to_contain_text(f"{client.url}/v1")

    # A schema makes the real model write the markup too.
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": MARKUP}}}
    for count, time in enumerate(("10:41:07", "10:41:52"), 1):
        messages = [{"role": "system", "content": f"😀{MARKUP} It is {time}."}, user(MARKUP)]
        await client.openai.chat.completions.create(model="m", messages=messages, response_format=wanted)
        await expect(rows(page)).to_have_count(count)

    await expect(page.locator("#recorded-prompt mark")).to_have_text("5")
    await expect(page.locator("#recorded-prompt .missed")).to_contain_text("52.<|im_end|>")
    await expect(page.locator("#miss-earlier")).to_contain_text("10:41:07")
    await expect(rows(page).first).to_contain_text("cache miss at")
    for pane in ("#recorded-output", "#recorded-reply"):
        assert json.loads(await page.locator(f"{pane} pre").text_content()) == MARKUP
    await expect(page.locator("#requests-view :is(img, script, pre b, li b)")).to_have_count(0)

    await rows(page).last.click()
    await expect(page.locator("#recorded-prompt")).to_contain_text("10:41:07")
    await expect(page.locator("#miss")).to_be_hidden()


async def test_a_running_request_ends_in_place_and_opens_in_the_editor_but_is_not_stored(
    server, proxy, visit
):
    client = await proxy(server, config=RECORD, reasoning_format="think")
    page = await visit(f"{client.url}/chatshim/#requests", viewport={"width": 375, "height": 700})
    server.script("<think>\nHmm.\n</think>\n\n", gate := Gate(), "Blue.")
    body = '{"seed": 1234567890123456789,  "stream":true, "messages":[{"role":"user","content":"Private"}]}'
    async with client.session.post(client.url + CHATS, data=body) as response:
        await expect(rows(page)).to_contain_text("running")
        gate.open()
        await response.read()
    await expect(page.locator("#recorded-output")).to_contain_text("</think>")
    await expect(page.locator("#recorded-reply pre")).to_have_text(["Hmm.", "Blue."])
    assert await page.evaluate("document.documentElement.scrollWidth") <= 375

    await press(page, "Open in the editor")
    await expect(page.get_by_label("Request body")).to_have_value(body)
    await expect(page.locator("#tokens")).to_contain_text("Private")
    await page.reload()
    await expect(page.locator("#tokens")).to_contain_text("sky")
    assert "Private" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_the_view_follows_the_key_and_keeps_the_chosen_request(server, proxy, visit):
    keys = [{"name": "bot", "key": "bot-key"}, {"name": "app", "key": "app-key"}]
    client = await proxy(server, config=RECORD | {"api_keys": keys})
    page = await visit(f"{client.url}/chatshim/#requests")
    await expect(page.locator("#recordings-notice")).to_contain_text("API key is needed")
    as_bot = {"Authorization": "Bearer bot-key"}
    await client.post(CHATS, b"not JSON", as_bot)
    await page.get_by_label("API key").fill("bot-key")
    await expect(page.locator("#health")).to_have_text("Status is for admins")
    await rows(page).click()
    await client.post(CHATS, {"messages": [user("Second")]}, as_bot)
    await expect(rows(page)).to_have_count(2)
    await expect(page.locator("#recorded-reply")).to_contain_text("not valid JSON")
    await press(page, "Follow the newest")
    await expect(page.locator("#recorded-prompt")).to_contain_text("Second")

    await page.get_by_label("API key").fill("app-key")
    await expect(page.locator("#recordings-notice")).to_contain_text("No requests yet")
    await expect(button(page, "Open in the editor")).to_be_hidden()


async def test_with_recording_off_the_view_says_how_to_turn_it_on(page):
    await page.get_by_role("link", name="Requests").click()
    await expect(page.locator("#recordings-notice")).to_contain_text("--record")
