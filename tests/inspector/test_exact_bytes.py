"""The body in the editor is the body that is explained, sent and copied."""

import json
import re
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.async_api import expect

from tests.inspector.actions import (
    IN_BROWSER,
    PLAIN_HOST,
    copied,
    expect_messages,
    last_message,
    open_tab,
    press,
    read_json,
    type_json,
    user,
)

pytestmark = IN_BROWSER

BODY = (
    '{ "messages":[{"role":"user","content":"it\'s\\r\\ncaf\\u00e9 $HOME\\r\\n"}],\r\n'
    '\t"temperature": 0.0, "seed": 1234567890123456789,\r\n'
    '"tools": [{"type":"function","function":{"name":"f","parameters":{"type":"object",'
    '"properties":{"b":{"default":1.0},"2":{},"1":{}}}}}] }\r\n'
)


def posted(page, path, holding):
    return page.expect_request(lambda sent: path in sent.url and holding in sent.post_data)


def run_curl(command):
    """Runs a command in a shell whose curl prints its arguments, and then its input."""
    script = f"curl() {{ printf '%s\\0' \"$@\"; cat; }}\n{{ {command}\n}} </dev/null"
    done = subprocess.run(["sh"], input=script.encode(), capture_output=True, check=True)
    return done.stdout.decode().split("\0")


async def test_a_pasted_body_reaches_explain_curl_and_the_model_unchanged(visit, url):
    page = await visit(url, permissions=["clipboard-write"])
    await page.evaluate("(text) => navigator.clipboard.writeText(text)", BODY)
    await type_json(page, "")
    async with posted(page, "explain", "seed") as explained:
        await page.keyboard.press("Control+V")
    assert (await explained.value).post_data == BODY
    await expect(page.locator("#upstream")).to_contain_text('"temperature": 0.0')
    await expect(page.locator("#tokens")).to_contain_text(re.compile(r'"b".*1\.0.*"2".*"1"'))

    await open_tab(page, "Chat")
    assert run_curl(await copied(page, "Copy as curl"))[-2] == BODY
    async with posted(page, "completions", "seed") as sent:
        await press(page, "Send")
    streaming = ',\r\n"stream": true,\r\n"stream_options": {"include_usage": true} }\r\n'
    assert (await sent.value).post_data == BODY.removesuffix(" }\r\n") + streaming


async def test_another_view_can_open_a_body_byte_for_byte(page):
    async with posted(page, "explain", "seed") as explained:
        await page.evaluate("async (text) => (await import('./page/editor.js')).open(text)", BODY)
    assert (await explained.value).post_data == BODY
    await expect(page.get_by_label("Request body")).to_be_visible()


async def test_an_edit_in_the_form_changes_only_what_was_edited(page):
    await type_json(page, BODY)
    await open_tab(page, "Chat")
    await last_message(page).press("Control+Home")
    async with posted(page, "explain", "Xit") as explained:
        await page.keyboard.type("X")
    assert (await explained.value).post_data == BODY.replace("it's", "Xit's").replace("\\u00e9", "é")

    await page.keyboard.press("Control+End")
    await page.keyboard.press("Backspace")
    fields = page.get_by_label("Other fields", exact=True)
    await fields.fill((await fields.input_value()).replace("}", ', "top_p": 1.0}'))
    assert (await read_json(page))["messages"] == [user("Xit's\r\ncafé $HOME")]
    text = await page.get_by_label("Request body").input_value()
    assert re.search(r': 0\.0,.*: 1234567890123456789,.*"2":\{\},"1":\{\}.*"top_p": 1\.0', text, re.S)


async def test_the_copy_buttons_work_on_plain_http_and_the_key_is_explained(visit, url):
    page = await visit(url.replace("127.0.0.1", PLAIN_HOST))
    assert not await page.evaluate("isSecureContext")
    body = json.dumps({"prompt": "It's long. " * 12_000, "max_tokens": 1})
    await type_json(page, {"prompt": "One\r\ntwo"})
    await expect(page.locator("#tokens")).to_contain_text("two")
    assert await copied(page, "Copy prompt") == "One\r\ntwo"

    await page.get_by_label("API key").fill("secret")
    await type_json(page, body)
    command = await copied(page, "Copy as curl")
    assert command.startswith("# First set CHATSHIM_KEY to your API key.\n")
    assert "secret" not in command
    await expect(page.locator("#key-note")).to_be_visible()
    *arguments, piped = run_curl(f"CHATSHIM_KEY=mine\n{command}")
    assert "Authorization: Bearer mine" in arguments
    assert piped == body


async def test_the_visible_model_and_schema_are_the_ones_that_count(page):
    body = {"model": "second", "messages": [user("Hi")], "response_format": {"type": "json_object"}, "n": 1}
    await type_json(page, body)
    await open_tab(page, "Chat")
    model, fields = page.get_by_label("Model", exact=True), page.get_by_label("Other fields", exact=True)
    await expect(model).to_have_value("second")
    await expect(fields).to_be_visible()
    await expect(fields).to_have_value(re.compile("json_object"))

    await model.select_option("first")
    await page.get_by_text("JSON schema", exact=True).click()
    async with posted(page, "explain", "walrus") as explained:
        await page.get_by_label("JSON schema").fill('{"const": "walrus"}')
    assert (await explained.value).post_data_json["model"] == "first"
    await expect(page.locator("#grammar")).to_contain_text("walrus")
    await expect(fields).to_have_value('{"n": 1}')

    await fields.fill('{"n": 1, "model": "second"}')
    await expect(model).to_have_value("second")
    await fields.fill('{"messages": []}')
    await expect(page.locator("#error")).to_have_text('Other fields: "messages" has a box of its own.')


async def test_each_text_part_of_a_message_has_a_box(page):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    parts = [{"type": "text", "text": "One", "cache_control": {}}, image, {"type": "text", "text": "Two"}]
    await type_json(page, {"messages": [user(parts)]})
    await open_tab(page, "Chat")
    await expect_messages(page, "One", "Two")
    assert json.loads(await page.get_by_label("Part of the message").input_value()) == image
    await last_message(page).fill("Three")
    assert await read_json(page) == {"messages": [user([*parts[:2], {"type": "text", "text": "Three"}])]}


@pytest.fixture
def documents():
    texts = st.text('ab"\\{}[],: \né', max_size=4)
    values = st.recursive(
        st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts | st.just("2"), inner, max_size=4),
    )
    found = []

    @settings(max_examples=100, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.dictionaries(texts, values, min_size=1), st.sampled_from([None, 0, 2]))
    def collect(value, indent):
        found.append((value, json.dumps(value, indent=indent)))

    collect()
    return found


async def test_edits_of_json_text_agree_with_edits_of_its_value(page, documents):
    edits = """async (texts) => {
      const json = await import("./page/json.js");
      return texts.map((text) => {
        const [[key]] = json.entries(text);
        return [json.pretty(text), json.set(text, [key], undefined), json.set(text, ["new", "x"], "1.0")];
      });
    }"""
    results = await page.evaluate(edits, [text for _, text in documents])
    for (value, _), edited in zip(documents, results, strict=True):
        expected = [value, dict(list(value.items())[1:]), value | {"new": {"x": 1.0}}]
        assert [repr(json.loads(text)) for text in edited] == [repr(one) for one in expected]
