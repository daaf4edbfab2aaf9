"""What the three ways to reach an outside agent share. Each tells the agent's crash from an outage."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ratchet.runtime import jsontext
from ratchet.runtime.models import ProviderError

Send = Callable[[dict[str, Any]], Awaitable[Any]]

MOST_BYTES = 32 << 20
# Providers' SDKs and HTTP clients agree on these names, and none of them need be installed.
_UNREACHABLE = "APIConnectionError|ConnectError|ConnectionRefusedError|ClientConnectorError|gaierror"
OUTAGE = re.compile(
    rf"\b({_UNREACHABLE}|ProviderError|APITimeoutError|RateLimitError|InternalServerError|OverloadedError"
    r"|ServiceUnavailableError|ConnectionError|ConnectionResetError|(Read|Connect)Timeout|AuthenticationError)\b"
)


class Crash(Exception):
    """The agent's own fault."""


def outage(message: str, classes: str) -> ProviderError:
    unreachable = re.search(_UNREACHABLE, classes) and "Timeout" not in classes
    return ProviderError(
        f"{'Cannot connect to' if unreachable else 'Trouble at'} the agent's provider. {message}"
    )


def parse(data: bytes) -> Any:
    """A JSON object, list or string, else the text as it stands: 007 and 1.50 must not become numbers."""
    text = data.decode("utf-8-sig", "replace").strip()
    with suppress(ValueError, RecursionError):
        if text.startswith(("{", "[", '"')):
            return jsontext.decode(text)
    return text


async def read_all(read: Callable[[int], Awaitable[bytes]]) -> bytes:
    data = bytearray()
    while chunk := await read(1 << 16):
        data += chunk
        if len(data) > MOST_BYTES:
            raise Crash(f"The agent's reply is over {MOST_BYTES >> 20} MB.")
    return bytes(data)
