"""What the proxy and the receiver of traces share as servers."""

import asyncio
import ipaddress
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from ratchet.errors import RatchetError

TOKEN_VARIABLE = "RATCHET_TOKEN"


def given_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@asynccontextmanager
async def listening(runner: web.BaseRunner, host: str, port: int) -> AsyncIterator[str]:
    """Gives the address."""
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise RatchetError(
                f"Cannot listen on {host} port {port}: {error}. Choose another --port."
            ) from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class StopSignal:
    """Ctrl-C or SIGTERM, which from now on no longer end the process."""

    def __init__(self) -> None:
        self._came = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(number, self._came.set)

    async def ticks(self, seconds: float) -> AsyncIterator[None]:
        """One every `seconds`, and a last one when the signal comes."""
        while not self._came.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._came.wait(), seconds)
            yield
