"""The page's main path in Firefox: the one on PATH, or the one that CHATSHIM_FIREFOX names."""

from tests.inspector.actions import IN_BROWSER
from tests.inspector.firefox import firefox

pytestmark = IN_BROWSER


async def test_a_chat_is_typed_explained_answered_kept_and_copied(server, url, tmp_path):
    async with firefox(tmp_path) as tab:
        await tab.goto(url)
        await tab.find("#tokens", "sky")
        await tab.click("#messages textarea", "sky")
        await tab.press_with_control("a")
        await tab.type("Colour?")
        await tab.find("#tokens", "user\nColour?")

        server.script("<think>\nHmm.\n</think>\n\n", "Blue.")
        await tab.click("#send")
        await tab.find("#reply-parts .reasoning", "Hmm.")
        await tab.click("#keep")
        await tab.type("Why?")
        await tab.find("#tokens", "Why?")

        await tab.goto(url)
        await tab.find("#tokens", "Blue.")
        await tab.click("#copy-curl")
        await tab.click("#messages textarea", "Why?")
        await tab.press_with_control("v")
        await tab.find("#messages textarea", "curl 'http://127.0.0.1")
        assert not tab.errors
