"""Probing a model is what takes a test's time, so tests that leave no trace share one proxy."""

import asyncio
import contextlib
from typing import NamedTuple

import pytest
import pytest_asyncio

from tests.conftest import FAKES
from tests.servers.fake import Fake
from tests.servers.proxy import Client, chatshim_in_process, config_for


class Rig(NamedTuple):
    upstream: Fake
    client: Client


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rigs():
    async with contextlib.AsyncExitStack() as opened:
        yield opened, {}


@pytest.fixture
def rig(rigs):
    """`await rig(kind, api_keys, **limits)`: a fake with no history, and a proxy that has probed it.

    The test must run on its module's loop. Health checks, which would show in `requests`, are off.
    """
    opened, made = rigs

    async def get(kind="vllm", api_keys=(), **limits):
        key = kind, api_keys, *limits.items()
        if key not in made:
            upstream = opened.enter_context(FAKES[kind]())
            config = config_for(upstream, config={"limits": {"health_seconds": 3600, **limits}})
            config |= {"api_keys": list(api_keys)} if api_keys else {}
            client = await opened.enter_async_context(chatshim_in_process(config))
            await client.gateway.probed()
            # A fake's first answers are slow, and a short `idle_seconds` may fail the probe.
            async with asyncio.timeout(30):
                while not (model := client.gateway.catalog.first).is_ready:
                    await asyncio.wait([replica.check() for replica in model.replicas])
            made[key] = Rig(upstream, client), dict(upstream.routes), upstream.default
        found, routes, default = made[key]
        found.upstream.routes, found.upstream.default = dict(routes), default
        # A 503 in the test before may have left a check running.
        await asyncio.wait([replica.check() for replica in found.client.gateway.catalog.first.replicas])
        for history in (found.upstream.requests, found.upstream.generations, found.upstream.scripts):
            history.clear()
        return found

    return get
