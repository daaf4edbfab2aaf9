"""An agent behind an HTTP endpoint."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp

from ratchet.agents.connection import Connection, Crash, check_size, provider_failure
from ratchet.agents.external import ExternalAgent
from ratchet.agents.replies import error_report
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import FatalProviderError, ProviderError, classify
from ratchet.llm.wire.failures import retry_after
from ratchet.text import shorten

TOKEN_VARIABLE = "RATCHET_AGENT_TOKEN"
_RATE_LIMIT_TRIES = 5
_LONGEST_WAIT = 30.0


class HttpAgent(ExternalAgent):
    """Only a 429 is sent again: after any other failure the agent may already have acted."""

    async def __aenter__(self) -> Self:
        self._url = self._project.config.agent.url or ""
        try:
            parts = urlsplit(self._url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise RatchetError(
                "ratchet.yaml: agent.url is not a URL. Write it like http://127.0.0.1:8000/agent."
            )
        self._origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._shown = self._origin + parts.path
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._resume_at = 0.0
        self._connector = aiohttp.TCPConnector(limit=0)
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self._connector.close()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        """Episodes share the sockets, and each has its own cookies."""
        bearer = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False, treat_as_secure_origin=self._origin)
        async with aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            headers={"Content-Type": "application/json", **bearer},
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            cookie_jar=cookies,
        ) as client:
            yield Connection(partial(self._send, client), remembers=True)

    async def _send(self, client: aiohttp.ClientSession, request: dict[str, Any]) -> bytes:
        # Waiting must not run the agent into its time limit.
        give_up_at = time.monotonic() + self._project.config.agent.limits.max_seconds / 2
        for attempt in range(_RATE_LIMIT_TRIES):
            while (wait := self._resume_at - time.monotonic()) > 0:
                if self._resume_at > give_up_at:
                    raise ProviderError(
                        f"{self._shown} is rate limiting. Lower the concurrency, or try later.", "rate_limit"
                    )
                await asyncio.sleep(wait)
            response, data = await self._post(client, jsontext.encode(request))
            if response.status != 429:
                break
            asked = retry_after(response.headers, "")
            wait = min(0.25 * 2**attempt if asked is None else asked, _LONGEST_WAIT)
            self._resume_at = max(self._resume_at, time.monotonic() + wait)
        if response.status < 300 and not _is_error(data):
            return data
        raise self._blamed(response.status, data.decode(errors="replace"))

    async def _post(self, client: aiohttp.ClientSession, body: bytes) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with client.post(self._url, data=body, allow_redirects=False) as response:
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    check_size(len(data))
                return response, bytes(data)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise ProviderError(
                f"Cannot connect to {self._shown}. Start the agent, or correct agent.url.", "unreachable"
            ) from None
        except (aiohttp.ClientError, OSError):
            raise ProviderError(f"{self._shown} dropped the connection.") from None

    def _blamed(self, status: int, said: str) -> Exception:
        said = shorten(said.replace(self._token, "[key]") if self._token else said, 300)
        message = f"{self._shown} answered {status}: {said}"
        if status < 300:
            return ProviderError(
                f"{message} If that is the agent's answer, send it as the value of `output`."
            )
        kind = classify(said, status)
        if kind == "auth":
            return FatalProviderError(f"{message}\nPut its bearer token in {TOKEN_VARIABLE}.")
        if status < 400 or kind == "not_found":
            return RatchetError(f"{message}\nCorrect agent.url in ratchet.yaml; it must accept a POST.")
        if kind == "outage" and status in (409, 425, 500, 501):  # from the agent's own code
            return Crash(message)
        return provider_failure(kind, message) or Crash(message)


def _is_error(data: bytes) -> bool:
    try:
        return bool(error_report(jsontext.decode(data)))
    except (ValueError, RecursionError):
        return False
