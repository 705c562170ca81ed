"""How long another client's request waits during prewarming: `python -m bench.prewarm_wait`.

The wait is its time to the first token, less that on an idle server. It is compared with the time that the
server takes for 256 tokens of the conversation that is being prewarmed.
"""

import asyncio
import statistics

from bench import peers, report
from bench.agent_session import REASONING, REPLIES, TOOLS, source_file, turns
from bench.forced import client_session, forced_server, post, stream
from bench.upstream import MODEL
from tests.servers.process import exit_on_signals

TEMPLATE = "qwen-3.5"
CHATS = "/v1/chat/completions"
ARRIVALS = (0.02, 0.2, 0.4)
"""When the request arrives after a slice has begun, as a share of the time for 256 tokens."""
CALL, RESULT = turns(source_file("area", 1600), "call0")
HISTORY = [{"role": "user", "content": "Write the file."}, CALL | {"reasoning_content": REASONING}, RESULT]
CHAT = {"model": MODEL, "messages": HISTORY, "tools": TOOLS}


async def other_request(client, url):
    body = {"model": MODEL, "prompt": "The harbour of Brest", "max_tokens": 1}
    return (await stream(client, url + "/v1/completions", body))[1]


async def seconds_for_256(client, server):
    prompt = (await post(client, server.url + "/apply-template", CHAT))["prompt"]
    ids = (await post(client, server.url + "/tokenize", {"content": prompt}))["tokens"]
    await stream(client, server.url + "/completion", {"prompt": ids[:-256], "n_predict": 1})
    return (await stream(client, server.url + "/completion", {"prompt": ids, "n_predict": 1}))[1]


async def start_prewarming(client, relay, proxy):
    """Returns when the second slice has been sent."""
    await relay.force(client, REPLIES[TEMPLATE]({}))
    await stream(client, proxy.url + CHATS, CHAT)
    seen = len(relay.requests)
    async with asyncio.timeout(60):
        while sum(request.is_prewarming for request in relay.requests[seen:]) < 2:
            await asyncio.sleep(0.002)


async def measure(relay, proxy):
    rows = []
    async with client_session() as client:
        limit = await seconds_for_256(client, relay.server)
        for route, url in {"Through chatshim": proxy.url, "Straight to the server": relay.server.url}.items():
            await relay.until_quiet()
            idle = statistics.median([await other_request(client, url) for _ in range(5)])
            waits = []
            for share in ARRIVALS:
                await start_prewarming(client, relay, proxy)
                await asyncio.sleep(share * limit)
                waits.append(await other_request(client, url) - idle)
            rows.append([route, f"{max(waits):.2f}", f"{limit:.2f}", f"{max(waits) / limit:.2f}"])
    report.table(["Another client's request", "Longest wait, s", "256 tokens, s", "Ratio"], rows)


if __name__ == "__main__":
    exit_on_signals()
    with forced_server(TEMPLATE, slots=2) as forcing, peers.chatshim(forcing) as chatshim:
        asyncio.run(measure(forcing, chatshim))
