"""An agent behind an HTTP endpoint."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from ratchet.agents.base import Crash, OpenSession, Session, check_size, provider_failure
from ratchet.agents.replies import error_report
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import FatalProviderError, ProviderError, classify
from ratchet.text import shorten

TOKEN_VARIABLE = "RATCHET_AGENT_TOKEN"
_RATE_LIMIT_TRIES = 5
_LONGEST_WAIT = 30.0


@asynccontextmanager
async def open_url(url: str, seconds: float) -> AsyncIterator[OpenSession]:
    """Only a 429 is sent again: after any other failure the agent may already have acted."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise RatchetError("ratchet.yaml: agent.url is not a URL. Write it like http://127.0.0.1:8000/agent.")
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    shown = origin + parts.path
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    resume_at = 0.0

    async def post(client: aiohttp.ClientSession, body: bytes) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with client.post(url, data=body, allow_redirects=False) as response:
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    check_size(len(data))
                return response, bytes(data)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise ProviderError(
                f"Cannot connect to {shown}. Start the agent, or correct agent.url.", "unreachable"
            ) from None
        except (aiohttp.ClientError, OSError):
            raise ProviderError(f"{shown} dropped the connection.") from None

    async def send(client: aiohttp.ClientSession, request: dict[str, Any]) -> bytes:
        nonlocal resume_at
        give_up_at = time.monotonic() + seconds / 2  # waiting must not run the agent into its time limit
        for attempt in range(_RATE_LIMIT_TRIES):
            while (wait := resume_at - time.monotonic()) > 0:
                if resume_at > give_up_at:
                    raise ProviderError(
                        f"{shown} is rate limiting. Lower the concurrency, or try later.", "rate_limit"
                    )
                await asyncio.sleep(wait)
            response, data = await post(client, jsontext.encode(request))
            if response.status != 429:
                break
            asked = response.headers.get("Retry-After", "")
            wait = min(float(asked) if asked.isdecimal() else 0.25 * 2**attempt, _LONGEST_WAIT)
            resume_at = max(resume_at, time.monotonic() + wait)
        if response.status < 300 and not _is_error(data):
            return data
        said = data.decode(errors="replace")
        said = shorten(said.replace(token, "[key]") if token else said, 300)
        message = f"{shown} answered {response.status}: {said}"
        if response.status < 300:
            hint = "If that is the agent's answer, send it as the value of `output`."
            raise ProviderError(f"{message} {hint}")
        kind = classify(said, response.status)
        if kind == "auth":
            raise FatalProviderError(f"{message}\nPut its bearer token in {TOKEN_VARIABLE}.")
        if response.status < 400 or kind == "not_found":
            raise RatchetError(f"{message}\nCorrect agent.url in ratchet.yaml; it must accept a POST.")
        if kind == "outage" and response.status in (409, 425, 500, 501):  # from the agent's own code
            raise Crash(message)
        raise provider_failure(kind, message) or Crash(message)

    @asynccontextmanager
    async def session() -> AsyncIterator[Session]:
        """Episodes share the connections, and each has its own cookies."""
        async with aiohttp.ClientSession(
            connector=connector,
            connector_owner=False,
            headers=headers,
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False, treat_as_secure_origin=origin),
        ) as client:
            yield Session(partial(send, client), remembers=True)

    async with aiohttp.TCPConnector(limit=0) as connector:
        yield session


def _is_error(data: bytes) -> bool:
    try:
        return bool(error_report(jsontext.decode(data)))
    except (ValueError, RecursionError):
        return False
