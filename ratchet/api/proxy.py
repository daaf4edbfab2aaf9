"""Relays an application's model requests, and records its conversations."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from ratchet.config import Project
from ratchet.llm.models import LOCAL
from ratchet.recorder.listening import given_token
from ratchet.recorder.proxy.live import LiveRecorder, serve
from ratchet.recorder.proxy.upstream import Upstream


def proxy(upstream: str, name: str, host: str, port: int, ready: Callable[[str], None]) -> LiveRecorder:
    """Run until Ctrl-C or SIGTERM, and give the counts. `ready` is told the address once it listens."""
    project = Project.load(required=False)
    recorder, token = LiveRecorder(project, name), given_token()

    async def run() -> None:
        server: AbstractAsyncContextManager[str] = nullcontext(upstream)
        if upstream.startswith(LOCAL):
            from ratchet.agents.intercept.embedded import serve_embedded

            server = serve_embedded(project, upstream)
        async with server as url:
            await serve(Upstream(url, "--upstream"), recorder, host=host, port=port, token=token, ready=ready)

    asyncio.run(run())
    return recorder
