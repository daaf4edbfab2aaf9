"""One model server: its connections, its retries and its shared back-off."""

import asyncio
import logging
import os
import random
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, cached_property
from string import Template
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import openai

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.keys import hide_keys
from ratchet.llm.address import Address, locate
from ratchet.llm.errors import ContextOverflow, FailureKind, FatalProviderError, ProviderError, classify
from ratchet.llm.jsontext import encode
from ratchet.llm.request import listener
from ratchet.llm.wire.failures import error_message, retry_after, why_unreachable
from ratchet.llm.workarounds import Workaround
from ratchet.records import Step
from ratchet.text import shorten
from ratchet.values import dig, text

if TYPE_CHECKING or not openai.__version__.startswith("2."):
    import httpx2 as httpx
else:  # each major version of the SDK brings its own HTTP library
    import httpx

Response = httpx.Response
FIRST_DELAY = 0.25
MAX_DELAY = 60.0
_OUTAGE = 3  # after this many requests in a row have used up their retries, the next get none
_TRANSPORT = (openai.APIConnectionError, httpx.HTTPError, aiohttp.ClientError, OSError)
_NOT_SENT = ("content-length", "x-stainless-")  # the first body's length, and the SDK's platform details
_OPTIONS: openai.RequestOptions = {"idempotency_key": ""}  # or the SDK makes one that it never sends
_Result = TypeVar("_Result")

log = logging.getLogger("ratchet")


class BadReply(Exception):
    """The server said 200, but its reply is malformed, incomplete or an error."""

    def __init__(self, error: Any) -> None:
        super().__init__(error_message(error))
        code = dig(error, "code")  # OpenRouter puts the status that it would have sent here
        self.body, self.status = text(error), code if code in range(400, 600) else None


class RefusedRequest(ProviderError):
    """The server will not take this request, however often it is sent."""

    def __init__(self, message: str, kind: FailureKind, body: str) -> None:
        super().__init__(message, kind)
        self.body = body
        self.parameter: str | None = None  # the one of the user's that it names


class _Client(openai.AsyncOpenAI):
    @cached_property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Without the SDK's details of the platform, which it would work out and merge for every call."""
        return {k: v for k, v in super().default_headers.items() if not k.lower().startswith(_NOT_SENT)}


class _HttpClient(openai.DefaultAioHttpClient):
    """Builds each URL's headers once. They never change, and merging them is a quarter of a call's CPU."""

    def __init__(self, not_sent: tuple[str, ...]) -> None:
        super().__init__(verify=_tls())
        self._not_sent = not_sent
        self._built: dict[str, httpx.Request] = {}

    def build_request(self, method: str, url: Any, **options: Any) -> httpx.Request:
        if not (first := self._built.get(str(url))):
            first = self._built[str(url)] = super().build_request(method, url, **options)
            for name in [name for name in first.headers if name.startswith(self._not_sent)]:
                del first.headers[name]
        content = options["content"]
        return httpx.Request(
            method, first.url, headers=first.headers, content=content, extensions=first.extensions
        )


class Endpoint:
    """A server's connections and back-off, which every model that it serves shares."""

    def __init__(self, address: Address, seconds: float, retries: int) -> None:
        url, key_env, parts = address.url, address.key_env, urlsplit(address.url)
        self.address = address
        self.shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.users = 0
        self.workarounds: dict[str, list[Workaround]] = {}  # that have worked, by model
        self._key_env, self._key = key_env, os.environ.get(key_env or "", "").strip()
        self._warned: set[str] = set()
        self._seconds, self._retries = seconds, retries
        self._resume_at = 0.0
        self._reached = False
        self._given_up = 0
        headers = {
            name.title(): Template(value).safe_substitute(os.environ).strip()
            for name, value in address.headers
        }
        self._unusable = self._key_problem(headers, address.needs_key)
        not_sent: tuple[str, ...] = _NOT_SENT
        if address.api == "messages":
            headers = {"Anthropic-Version": "2023-06-01"} | headers
        if address.key_header:
            headers = ({address.key_header: self._key} if self._key else {}) | headers
            not_sent += () if "Authorization" in headers else ("authorization",)
        self._client = _Client(
            default_headers=headers,
            base_url=url.partition("?")[0],
            default_query=dict(httpx.QueryParams(parts.query)) or None,
            api_key=self._key or "none",  # the SDK insists on one, and local servers ignore it
            max_retries=0,
            timeout=httpx.Timeout(None, connect=min(seconds, 10)),
            http_client=_HttpClient(not_sent),
        )

    async def close(self) -> None:
        await self._client.close()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _key_problem(self, headers: dict[str, str], needs_key: bool) -> str | None:
        """It is raised only on sending, so that replies can be replayed from a cache with no key."""
        for name, value in self.address.headers:
            if unset := [
                variable for variable in Template(value).get_identifiers() if not os.environ.get(variable)
            ]:
                return f"{unset[0]} is not set, and the header {name} needs it. Export it."
        labelled = {self._key_env: self._key} | {
            f"The header {name}": value for name, value in headers.items()
        }
        for label, value in labelled.items():
            if not (value.isascii() and value.isprintable()):
                return f"{label} holds characters that cannot be sent. Set it again."
        if needs_key and not self._key:
            return (
                f"{self._key_env or 'api_key_env'} is not set, and {self.shown} needs a key. "
                "Export the key, or name your own server as base_url in ratchet.yaml."
            )
        return None

    async def post(
        self,
        url: str,
        body: dict[str, Any],
        read: Callable[[httpx.Response], Awaitable[_Result]],
        *,
        stream: bool = False,
    ) -> tuple[_Result, int]:
        """What `read` makes of the response, and how many retries that took."""
        if self._unusable:
            raise FatalProviderError(self._unusable)
        content = encode(body)
        retries = 0
        while True:
            began = time.monotonic()
            while (wait := self._resume_at - time.monotonic()) > 0:
                await asyncio.sleep(wait + random.uniform(0, wait / 10))
            try:
                async with asyncio.timeout(self._seconds):
                    response = await self._client.post(
                        url,
                        cast_to=httpx.Response,
                        content=content,
                        stream=stream,
                        options=_OPTIONS,
                    )
                    try:
                        result = await read(response)
                    finally:
                        if stream:
                            await response.aclose()
            except (openai.APIStatusError, BadReply, *_TRANSPORT) as error:
                problem, delay = self._consider(error, retries)
                retries += 1
                lost = (time.monotonic() - began + delay) * 1000
                note = f"{problem} Retry {retries} in {delay:.1f} s."
                listener.get()(
                    Step(
                        "event", note, name="retry", error="provider", started_at=time.time(), latency_ms=lost
                    )
                )
                await asyncio.sleep(delay)
            else:
                self._reached, self._given_up = True, 0
                return result, retries

    def _consider(self, error: Exception, retries: int) -> tuple[str, float]:
        """The problem, and how long to wait before the next attempt. Raises if there is to be none."""
        delay = min(FIRST_DELAY * 2**retries, 8) * random.uniform(0.5, 1)
        kind: FailureKind = "outage"
        if isinstance(error, openai.APIStatusError):
            self._reached = True
            status, body = error.status_code, error.response.text
            problem = f"{self.shown} answered {status}: {self._clean(error_message(body))}."
            kind = classify(body, status)
            self._raise_if_final(kind, problem, body)
            asked = retry_after(error.response.headers, body)
            delay = delay if asked is None else min(asked, MAX_DELAY)
        elif isinstance(error, BadReply):
            problem = f"{self.shown} sent an unusable reply: {self._clean(str(error))}."
            kind = classify(error.body, error.status)
            self._raise_if_final(kind, problem, error.body)
        elif isinstance(error, TimeoutError):
            problem = f"{self.shown} gave no reply in {self._seconds:g} s (agent.request_seconds)."
        elif reason := why_unreachable(error):
            problem = f"Cannot reach {self.shown} ({reason}). Start the server, or correct base_url."
            kind = "unreachable"
            if not self._reached:
                raise ProviderError(problem, kind) from None
        else:
            problem = f"{self.shown} dropped the connection."
        if kind == "rate_limit":
            if retries >= 2 * self._retries:
                raise ProviderError(f"{problem} Lower the concurrency, or try later.", kind) from None
            if delay >= 1 and self._resume_at <= time.monotonic():
                log.warning("%s is rate limiting. Waiting %.0f s.", self.shown, delay)
            self._resume_at = max(self._resume_at, time.monotonic() + delay)
        elif retries >= self._retries or self._given_up >= _OUTAGE:
            self._given_up += 1
            raise ProviderError(problem, kind) from None
        return problem, delay

    def _raise_if_final(self, kind: FailureKind, problem: str, body: str) -> None:
        """Raises unless the same request may work later."""
        match kind:
            case "auth":
                variable = self._key_env or "api_key_env"
                fix = f"Check the key in {variable}." if self._key else f"It needs a key: set {variable}."
                raise FatalProviderError(f"{problem} {fix}") from None
            case "quota":
                raise FatalProviderError(
                    f"{problem} The quota is used up: add credit or change key.", kind
                ) from None
            case "overflow":
                raise ContextOverflow(problem) from None
            case "not_found":
                fix = "Check the model's name, and base_url (most end in /v1)."
                raise RefusedRequest(f"{problem} {fix}", kind, body) from None
            case "refused" | "moderated" | "bad_call":
                raise RefusedRequest(problem, kind, body) from None

    def _clean(self, said: str) -> str:
        """Servers quote a bad key back."""
        said = hide_keys(said.replace(self._key, "[key]") if len(self._key) > 5 else said)
        return shorten(said, 300).rstrip(".") or "no reason given"


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


_open: dict[object, Endpoint] = {}


@asynccontextmanager
async def open_endpoint(project: Project, served: ServedModel) -> AsyncIterator[Endpoint]:
    agent = project.config.agent
    settings = (locate(project, served), agent.request_seconds, agent.request_retries)
    key = (asyncio.get_running_loop(), settings)
    endpoint = _open.get(key) or _open.setdefault(key, Endpoint(*settings))
    endpoint.users += 1
    try:
        yield endpoint
    finally:
        endpoint.users -= 1
        if not endpoint.users:
            await _open.pop(key).close()
