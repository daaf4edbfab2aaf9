from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from ratchet.config import Project
from ratchet.recorder.proxy.live import LiveRecorder, Proxy
from ratchet.recorder.proxy.relay import listen
from ratchet.recorder.proxy.upstream import Upstream


@pytest.fixture
async def proxied(folder, store):
    """await proxied(handler) puts a proxy in front of an aiohttp handler, and gives a client of it."""
    async with AsyncExitStack() as stack:

        async def start(handler, base="/v1", token=""):
            seen = []

            async def upstream(request):
                seen.append((request, await request.content.read()))
                return await handler(request)

            runner = web.ServerRunner(web.Server(upstream, auto_decompress=False, handler_cancellation=True))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            recorder = LiveRecorder(Project.load(folder, required=False), "live")
            target = Upstream(f"http://127.0.0.1:{runner.addresses[0][1]}{base}", "--upstream")
            address = await stack.enter_async_context(listen(Proxy(target, recorder, token)))
            client = await stack.enter_async_context(aiohttp.ClientSession(address, auto_decompress=False))

            async def episodes():
                await recorder.write()
                return list(store.run_episodes(store.run("live").id))

            return SimpleNamespace(
                client=client, seen=seen, episodes=episodes, recorder=recorder, runner=runner, address=address
            )

        yield start
