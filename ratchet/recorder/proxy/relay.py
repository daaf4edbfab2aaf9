"""The HTTP side of the proxy: it passes each request on, and each piece of the reply back as it arrives."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError
from ratchet.llm.wire.failures import why_unreachable
from ratchet.recorder.calls import SESSION_HEADER
from ratchet.recorder.listening import is_loopback, listening
from ratchet.recorder.proxy.exchange import MAX_BODY, Exchange, fetched_id
from ratchet.recorder.proxy.upstream import Upstream

# These describe one connection, not the message (RFC 9110, section 7.6.1). The last is meant for the proxy.
_HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade", "host", "expect", SESSION_HEADER),
)
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_PIECE = 256 << 10
_SMALL_ERROR = 32 << 10
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # many servers close an idle connection after 5, and a POST is never sent twice


class Rejected(Exception):
    """The proxy answers a request itself, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_body(message: str) -> bytes:
    """In a shape that both OpenAI's and Anthropic's SDKs read."""
    return jsontext.encode({"type": "error", "error": {"type": "proxy_error", "message": message}})


class Incoming:
    """One client's request. A handler calls `forward` or `answer`, or raises `Rejected`."""

    def __init__(self, request: web.BaseRequest, session: aiohttp.ClientSession) -> None:
        self._request, self._session = request, session
        self._body: bytes | None = None
        self.method, self.headers = request.method, _end_to_end(request.headers)
        self.path = request.rel_url.raw_path
        self.response = web.StreamResponse()
        self.holds_reply = False  # if set, the client gets nothing of the reply until the handler returns

    def pop_segment(self) -> str:
        """Take the first segment off the path."""
        segment, slash, rest = self.path[1:].partition("/")
        self.path = slash + rest
        return segment

    async def read(self) -> Exchange:
        """Read the whole request, to keep a copy. One that is too large for that can still be forwarded."""
        body = io.BytesIO()  # which hands its bytes over without a copy
        async for piece in self._request.content.iter_any():
            body.write(piece)
            if body.tell() > MAX_BODY:
                break
        self._body = body.getvalue()
        if len(self._body) > MAX_BODY:
            raise Rejected(413, f"Ratchet reads model requests of up to {MAX_BODY >> 20} MB.")
        exchange = self.exchange()
        exchange.request = self._body
        return exchange

    def exchange(self) -> Exchange:
        """A blank record of this request."""
        keys = [value.rpartition(" ")[2] for name in _KEY_HEADERS for value in self.headers.getall(name, ())]
        keys += self._request.query.getall("key", ())  # Gemini takes it there too
        return Exchange(
            self.path,
            request_encoding=self.headers.get("Content-Encoding", ""),
            headers=self._request.headers,
            keys=keys,
            fetched_id=fetched_id(self.method, self.path),
        )

    def answer(self, status: int, content_type: str, body: bytes) -> None:
        self.response = web.Response(status=status, body=body, headers={"Content-Type": content_type})

    def replace_body(self, body: bytes) -> None:
        self._body = body
        self.headers["Content-Length"] = str(len(body))
        self.headers.popall("Content-Encoding", None)

    async def forward(self, upstream: Upstream, exchange: Exchange) -> None:
        """Relay the request, and note in `exchange` what came back."""
        is_small = self._body is not None and len(self._body) <= min(_PIECE, MAX_BODY)
        body = self._body if is_small or not self._request.body_exists else self._pieces()
        url = upstream.url(self.path, self._request.rel_url.raw_query_string)
        began = time.perf_counter()
        try:
            async with self._session.request(
                self.method,
                url,
                headers=self.headers,
                data=body,
                allow_redirects=False,
                proxy=upstream.http_proxy,
            ) as reply:
                await self._pass_back(reply, exchange, began)
        except asyncio.CancelledError:
            exchange.abandoned = not exchange.whole
            raise
        except (aiohttp.ClientError, OSError) as error:
            transport = self._request.transport
            if transport is None or transport.is_closing():
                exchange.abandoned = not exchange.whole
                return
            if reason := why_unreachable(error):
                problem = f"Cannot reach {upstream} ({reason}). Start the server, or correct its URL."
            else:
                problem = f"{upstream} dropped the connection."
            exchange.failure = ProviderError(problem, "unreachable" if reason else "outage")
            if self.response.prepared:
                transport.close()  # without a last chunk, so the client sees that the reply is cut short
            else:
                self.answer(502, "application/json", error_body(problem))
        finally:
            exchange.latency_ms += (time.perf_counter() - began) * 1000

    async def _pass_back(self, reply: aiohttp.ClientResponse, exchange: Exchange, began: float) -> None:
        exchange.status = reply.status
        exchange.content_type = reply.headers.get("Content-Type", "")
        exchange.reply_encoding = reply.headers.get("Content-Encoding", "")
        headers = _end_to_end(reply.headers)
        if reply.status >= 400 and 0 < (reply.content_length or 0) < _SMALL_ERROR:
            await reply.content.wait_eof()  # a client may hang up at the status, and the body says why
        if reply.content.is_eof() or self.holds_reply:  # one write sends it
            async for piece in reply.content.iter_any():
                exchange.keep(piece, (time.perf_counter() - began) * 1000)
            body = b"".join(piece for piece, _ in exchange.pieces)
            self.response = web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)
            return
        self.response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
        await self.response.prepare(self._request)
        async for piece in reply.content.iter_any():
            exchange.keep(piece, (time.perf_counter() - began) * 1000)
            exchange.whole = reply.content.at_eof()
            await self.response.write(piece)

    async def _pieces(self) -> AsyncIterator[bytes]:
        """What was read, and then the rest. In one write, all that the socket cannot take would be copied."""
        read = self._body or b""
        for start in range(0, len(read), _PIECE):
            yield read[start : start + _PIECE]
        async for piece in self._request.content.iter_any():
            yield piece


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in (*_HOP_BY_HOP, *headers.get("Connection", "").replace(",", " ").split()):
        kept.popall(name, None)
    return kept


def _check(request: web.BaseRequest) -> None:
    if "websocket" in request.headers.get("Upgrade", "").lower():  # clients fall back to HTTP on a 426
        raise Rejected(426, "Ratchet's proxy does not relay WebSockets. Use HTTP.")
    if not request.raw_path.startswith("/") or ".." in request.path.split("/"):
        raise Rejected(400, "Ratchet's proxy relays only to its upstream. Use it as the client's base URL.")
    origin = request.headers.get("Origin")
    if origin and not is_loopback(urlsplit(origin).hostname or ""):  # any open page can reach loopback
        raise Rejected(403, "Ratchet's proxy takes no requests from other sites' pages.")


@asynccontextmanager
async def listen(
    handle: Callable[[Incoming], Awaitable[None]], host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[str]:
    """Serve `handle`, and give the address. A handler is cancelled when its client hangs up."""

    async def serve(request: web.BaseRequest) -> web.StreamResponse:
        incoming = Incoming(request, session)
        try:
            _check(request)
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            await handle(incoming)
        except Rejected as rejected:
            incoming.answer(rejected.status, "application/json", error_body(str(rejected)))
        return incoming.response

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
    )
    server = web.Server(serve, handler_cancellation=True, access_log=None, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=5)
    async with session, listening(runner, host, port) as address:
        yield address
