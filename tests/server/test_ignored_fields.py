"""The log names each field that had no effect."""

import re

from tests.parsers.answers import ask
from tests.server.wire import until


async def test_the_log_names_ignored_fields(fake, proxy, capfd):
    chatshim = await proxy(fake("vllm"))
    await ask(chatshim, verbosity="low", mirostat=2, top_k=5, enable_thinking=False, thinking_budget_tokens=9)
    lines = []
    await until(lambda: lines.extend(re.findall(r" ignored=(\S+)", capfd.readouterr().err)) or lines)
    assert set(lines[-1].split(",")) == {"verbosity", "mirostat", "enable_thinking", "thinking_budget_tokens"}
