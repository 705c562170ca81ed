"""The page's main path in Chromium, on a real model, with keys, behind a prefix and on a phone."""

import json

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer as Front
from playwright.async_api import expect

from tests.inspector.actions import IN_BROWSER, MARKUP, last_message, press, type_json
from tests.servers.model import BOS, EOS

pytestmark = IN_BROWSER


async def test_the_tokens_follow_the_typing_and_markup_stays_text(llama, inspect):
    page = await inspect(llama)
    await expect(page.locator("#health")).to_have_text("llama.cpp ready")
    await last_message(page).fill(f"{MARKUP} {EOS} é😀")
    await expect(page.locator("#tokens")).to_contain_text(f"{MARKUP} {EOS} é😀")
    await expect(page.locator("#tokens .control")).to_have_text([BOS, EOS, BOS, EOS, BOS])
    await expect(page.locator("#changes dt")).to_have_text(["control-tokens"])

    # A schema makes the real model write the markup too.
    await page.get_by_text("JSON schema", exact=True).click()
    await page.get_by_label("JSON schema").fill(json.dumps({"const": MARKUP}))
    await expect(page.locator("#grammar")).to_contain_text("onerror")
    await press(page, "Send")
    await expect(page.locator("#reply-state")).to_contain_text("Finished: stop")
    assert json.loads(await page.locator("#reply-parts pre").text_content()) == MARKUP
    await expect(page.locator("main :is(img, b, script)")).to_have_count(0)


async def test_every_example_is_explained_and_answered(llama, inspect):
    page = await inspect(llama)
    await expect(page.locator("#plan")).to_be_visible()
    examples = await page.locator("#examples button").all()
    assert len(examples) > 3
    for example in examples:
        await example.click()
        fields = json.loads(await page.locator("#fields").input_value())
        await page.locator("#fields").fill(json.dumps(fields | {"max_tokens": 3}))
        await expect(page.locator("#upstream")).to_contain_text('"n_predict": 3\n')
        await page.keyboard.press("Control+Enter")
        await expect(page.locator("#reply")).to_be_visible()
        await expect(page.locator("#reply-state")).to_contain_text("Finished")
        await expect(page.locator("#error")).to_be_hidden()


async def test_faults_are_named_and_nothing_typed_is_lost(page):
    form = {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": {"type": "no"}}}
    parts = [{"type": "text", "text": "Hi"}]
    body = {"messages": [{"role": "user", "name": "a", "content": parts}], "response_format": form, "seed": 1}
    await type_json(page, body)
    await expect(page.locator("#error")).to_contain_text('#/type: "no" is not one of ["array",')
    await page.get_by_role("radio", name="Chat").check()
    await page.get_by_role("radio", name="JSON").check()
    assert json.loads(await page.locator("#json").input_value()) == body

    await page.locator("#json").fill("{")
    await page.get_by_role("radio", name="Chat").click()
    await expect(page.locator("#error")).to_contain_text("Request body: not valid JSON")
    await expect(page.locator("#json")).to_be_visible()
    await expect(page.locator("#json")).to_have_attribute("aria-invalid", "true")

    await type_json(page, {"prompt": "word " * 33_000})
    await expect(page.locator("#count")).to_contain_text("no room for a reply")
    await expect(page.locator("#error")).to_be_hidden()


async def test_a_key_unlocks_the_models_and_their_state(fake, inspect):
    up, down = fake("llama"), fake("llama")
    down.healthy = False
    models = {"up": {"upstream": up.url}, "<b>down</b>": {"upstream": down.url}}
    page = await inspect(None, config={"api_keys": ["secret"], "models": models})
    await expect(page.locator("#health")).to_have_text("Key needed")
    await page.get_by_label("API key").fill("secret")
    await expect(page.locator("#tokens")).to_contain_text("sky")
    assert "secret" not in await page.evaluate("JSON.stringify([localStorage, sessionStorage, location])")

    await page.get_by_label("Model", exact=True).select_option("<b>down</b>")
    await expect(page.locator("#health")).to_have_text("Not ready")
    await expect(page.locator("#facts")).to_contain_text("still loading")
    down.healthy = True
    await expect(page.locator("#health")).to_have_text("llama.cpp ready")
    await expect(page.locator("#error")).to_be_hidden()


async def test_it_works_under_a_prefix_and_without_the_slash(url, visit, stack):
    session = await stack.enter_async_context(aiohttp.ClientSession(url.removesuffix("/chatshim/")))

    async def strip_prefix(request):
        path, data = request.path_qs.removeprefix("/llm"), await request.read()
        async with session.request(request.method, path, data=data or None, allow_redirects=False) as reply:
            kept = {
                name: reply.headers[name] for name in ("Content-Type", "Location") if name in reply.headers
            }
            return web.Response(status=reply.status, body=await reply.read(), headers=kept)

    front = web.Application()
    front.router.add_route("*", "/llm/{rest:.*}", strip_prefix)
    page = await visit(str((await stack.enter_async_context(Front(front))).make_url("/llm/chatshim")))
    await expect(page.locator("#tokens")).to_contain_text("sky")
    await press(page, "Send")
    await expect(page.locator("#reply-parts")).to_have_text("Hello there!")


async def test_it_fits_a_phone_and_remembers_the_theme(url, visit):
    page = await visit(url, viewport={"width": 320, "height": 640}, color_scheme="dark")
    await press(page, "Tools")
    await last_message(page).fill("x" * 300)
    await expect(page.locator("#tokens")).to_contain_text("x" * 300)
    assert await page.evaluate("document.documentElement.scrollWidth") == 320

    await expect(page.locator("body")).to_have_css("background-color", "rgb(17, 17, 23)")
    await press(page, "Dark theme")
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(244, 244, 248)")
