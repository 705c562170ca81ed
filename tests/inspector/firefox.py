"""Drives a stock Firefox over WebDriver BiDi. Playwright needs a patched build of its own."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import subprocess

import aiohttp

PREFERENCES = {
    # With no names resolved, Firefox cannot call its maker.
    "network.proxy.type": 0,
    "network.dns.disabled": True,
}
SECONDS = 60


class Firefox:
    """One tab. `errors` holds what its scripts threw or logged as errors."""

    def __init__(self, socket):
        self.socket, self.ids, self.errors, self.context = socket, itertools.count(), [], None

    async def command(self, method, **params):
        await self.socket.send_json({"id": (sent := next(self.ids)), "method": method, "params": params})
        while (message := await self.socket.receive_json(timeout=SECONDS)).get("id") != sent:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    async def goto(self, url):
        await self.command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    async def evaluate(self, expression):
        target = {"context": self.context}
        answer = await self.command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    async def find(self, selector, text=""):
        """Waits for a visible element whose value or text holds `text`, and returns a reference to it."""
        expression = f"""[...document.querySelectorAll({json.dumps(selector)})].findLast(
          (one) => one.checkVisibility() && (one.value || one.textContent).includes({json.dumps(text)}))"""
        async with asyncio.timeout(SECONDS):
            while (found := await self.evaluate(expression))["type"] != "node":
                await asyncio.sleep(0.05)
        return {"sharedId": found["sharedId"]}

    async def click(self, selector, text=""):
        origin = {"type": "element", "element": await self.find(selector, text)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        await self._act(
            "pointer", [move, *({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))]
        )

    async def type(self, text):
        await self._act(
            "key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        )

    async def press_with_control(self, key):
        control = "\ue009"
        steps = [("keyDown", control), ("keyDown", key), ("keyUp", key), ("keyUp", control)]
        await self._act("key", [{"type": kind, "value": value} for kind, value in steps])

    async def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self.command("input.performActions", context=self.context, actions=[source])


@contextlib.asynccontextmanager
async def firefox(profile):
    program = os.environ.get("CHATSHIM_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "Install Firefox, or set CHATSHIM_FIREFOX."
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    process = subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, stdout=subprocess.DEVNULL)
    try:
        announcement = profile / "WebDriverBiDiServer.json"
        async with asyncio.timeout(SECONDS):
            while not (announcement.exists() and announcement.stat().st_size):
                await asyncio.sleep(0.05)
        address = "ws://{ws_host}:{ws_port}/session".format_map(json.loads(announcement.read_text()))
        async with aiohttp.ClientSession() as session, session.ws_connect(address) as socket:
            tab = Firefox(socket)
            await tab.command("session.new", capabilities={})
            tab.context = (await tab.command("browsingContext.create", type="tab"))["context"]
            await tab.command("session.subscribe", events=["log.entryAdded"], contexts=[tab.context])
            yield tab
    finally:
        process.terminate()
        process.wait()
