"""What a user does on the inspector page, and the marks that its tests share."""

import json

import pytest
from playwright.async_api import expect

IN_BROWSER = [pytest.mark.clients, pytest.mark.asyncio(loop_scope="session")]
"""The tests run on the loop that holds their one browser."""
PLAIN_HOST = "inspector.test"
"""A name that the browser resolves to loopback, but does not trust as it trusts localhost."""
MARKUP = "<img src=x onerror=alert(1)><b>&amp;</b></pre><script>alert(2)</script>"
WEATHER_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def user(content):
    return {"role": "user", "content": content}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def press(page, name):
    await button(page, name).click()


async def open_tab(page, name):
    await page.get_by_role("radio", name=name, exact=True).check()


async def type_json(page, body):
    """Puts a body, as text or as a value, on the JSON tab."""
    await open_tab(page, "JSON")
    await page.get_by_label("Request body").fill(body if isinstance(body, str) else json.dumps(body))


async def read_json(page):
    await open_tab(page, "JSON")
    return json.loads(await page.get_by_label("Request body").input_value())


def message_boxes(page):
    return page.get_by_label("Message", exact=True)


def last_message(page):
    return message_boxes(page).last


async def expect_messages(page, *texts):
    await expect(message_boxes(page)).to_have_count(len(texts))
    for index, text in enumerate(texts):
        await expect(message_boxes(page).nth(index)).to_have_value(text)


async def copied(page, name):
    """Presses a copy button, and returns what a paste then brings."""
    await press(page, name)
    await expect(button(page, "Copied").first).to_be_visible()
    await page.evaluate(
        """() => document.addEventListener("paste", (event) => {
          window.pasted = event.clipboardData.getData("text/plain");
          event.preventDefault();
        }, { once: true })"""
    )
    await page.get_by_label("API key").press("Control+V")
    return await page.evaluate("window.pasted")
