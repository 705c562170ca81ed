"""Programs from conda-forge, installed on first use."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import rattler

from tests.servers.cache import CACHE, cached


def conda_program(program, spec=None, folder=None):
    """The path of a program. `spec`, one package's or a list, and the cache's `folder` default to it."""

    def install(path):
        # In a thread, since an async test may be the first to ask.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, install_package(spec or program, path / "env")).result()

    return cached(folder or program, install) / "env/bin" / program


async def install_package(spec, prefix):
    records = await rattler.solve(
        ["conda-forge"],
        spec if isinstance(spec, list) else [spec],
        gateway=rattler.Gateway(cache_dir=CACHE / "conda/index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=CACHE / "conda/packages", show_progress=False)
