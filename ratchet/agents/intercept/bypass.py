"""Notices model calls that pass the relay by. It is the agent's HTTP proxy, and sees what else it calls."""

import asyncio
import json
import os
import re
import urllib.request
from base64 import b64encode
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from ratchet.recorder.listening import is_loopback
from ratchet.recorder.proxy.exchange import is_model_request

_ALSO_PAID = ("/embeddings", "/completions", ":embedContent", ":batchEmbedContents")
_CHECK_FETCH = Path(__file__).with_name("check_fetch.cjs")
_USE_THE_VARIABLES = "Have every model client take its address from OPENAI_BASE_URL or its like."
_MOST_READ = 8 << 20  # bytes of a body
_TLS = b"\x16"  # the first byte of a handshake
_GO_ON = b"HTTP/1.1 200 OK\r\n\r\n"
_REFUSAL = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_NO_SERVER = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class BypassProxy:
    """Refuses each model call, says so in `seen`, and passes everything else on.

    HTTPS shows only its host. That is refused if it serves models or, when `strict`, is not in `tool_hosts`.
    """

    def __init__(self, relay: str, model_hosts: Collection[str], tool_hosts: Collection[str]) -> None:
        self._relay, self._model_hosts, self._tool_hosts = urlsplit(relay).netloc, model_hosts, tool_hosts
        self._connections: set[asyncio.Task[Any]] = set()
        self.strict = False
        self.seen: str | None = None

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *_: Any) -> None:
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def variables(self) -> dict[str, str]:
        address = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        proxies = {"http_proxy": address, "https_proxy": address, "all_proxy": address, "no_proxy": ""}
        preload = json.dumps(str(_CHECK_FETCH), ensure_ascii=False)
        switches = {
            "NODE_USE_ENV_PROXY": "1",
            "NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} --require {preload}",
            "AIOHTTP_TRUST_ENV": "true",  # LiteLLM's
            "OPENAI_AGENTS_DISABLE_TRACING": "1",  # its uploads go to OpenAI's host, as model calls do
        }
        return proxies | {name.upper(): value for name, value in proxies.items()} | switches

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._connections.add(task)
        try:
            await self._pass_on(reader, writer)
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            writer.write(_NO_SERVER)
        except asyncio.CancelledError:  # which asyncio would log, from a server's handler
            pass
        finally:
            writer.close()
            self._connections.discard(task)

    async def _pass_on(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode("latin-1").split(" ", 2)
        if method.startswith("MAY-"):  # Node asks, and then connects by itself
            url = urlsplit(target)
            is_plain = url.scheme == "http"
            body = await _body(head, reader)
            allowed = (
                self._allows(method[4:], url.netloc, url.path, body)
                if is_plain
                else self._allows_https(url.netloc)
            )
            writer.write(_GO_ON if allowed else _REFUSAL)
            return
        if method != "CONNECT":
            server = urlsplit(target).netloc.rpartition("@")[2]
        else:  # some clients tunnel plain HTTP too
            server = target
            writer.write(_GO_ON)
            if (first := await reader.readexactly(1)) == _TLS:
                if self._allows_https(server):
                    await _join((reader, writer), await _tunnel(server), first)
                return
            head = first + await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode("latin-1").split(" ", 2)
        url = urlsplit(target)
        body = b"" if server == self._relay else await _body(head, reader)
        if not self._allows(method, server, url.path, body):
            writer.write(_REFUSAL)
            return
        outer = _outer_proxy("http", server)
        path = f"http://{server}" * bool(outer) + (url.path or "/") + (f"?{url.query}" if url.query else "")
        lines = [f"{method} {path} HTTP/1.1".encode("latin-1"), *_one_request(head), *_credentials(outer)]
        await _join(
            (reader, writer), await _connect(outer or f"//{server}"), b"\r\n".join([*lines, b"", body])
        )

    def _allows(self, method: str, server: str, path: str, body: bytes) -> bool:
        if method != "POST" or server == self._relay:
            return True
        if is_model_request(method, path) or path.endswith(_ALSO_PAID):
            self._note(f"called http://{server}{path} directly. {_USE_THE_VARIABLES}")
        elif _asks_a_model(body) and not _matches(server, self._tool_hosts):
            self._note(f"sent http://{server}{path} what looks like a model call. {_if_no_model(server)}")
        else:
            return True
        return False

    def _allows_https(self, server: str) -> bool:
        if _matches(server, self._tool_hosts):
            return True
        if _matches(server, self._model_hosts):
            self._note(f"connected to {_host(server)} directly. {_USE_THE_VARIABLES}")
        elif self.strict:
            unseen = "Ratchet cannot see whether that was a model call"
            self._note(f"connected to {_host(server)}, and {unseen}. {_if_no_model(server)}")
        return not self.seen

    def _note(self, what: str) -> None:
        self.seen = self.seen or f"The agent {what}"


def _host(server: str) -> str:
    return urlsplit(f"//{server}").hostname or ""


def _matches(server: str, patterns: Collection[str]) -> bool:
    return any(fnmatch(_host(server), pattern) for pattern in patterns)


def _if_no_model(server: str) -> str:
    return f"If it serves no model, list it in ratchet.yaml: agent.tool_hosts: [{_host(server)}]"


async def _body(head: bytes, reader: asyncio.StreamReader) -> bytes:
    """A POST's body, or the start of one that is large or in chunks. The rest stays in the reader."""
    if b"POST" not in head.partition(b" ")[0] or re.search(rb"(?im)^expect:", head):
        return b""
    if length := re.search(rb"(?im)^content-length: *(\d+)", head):
        return await reader.readexactly(min(int(length[1]), _MOST_READ))
    if re.search(rb"(?im)^transfer-encoding: *chunked", head):
        size = await reader.readline()
        return size + await reader.readexactly(min(int(size.partition(b";")[0], 16), _MOST_READ))
    return b""


def _asks_a_model(body: bytes) -> bool:
    """In an API that the relay does not read, such as Ollama's or Hugging Face's."""
    keys = set(re.findall(rb'"(model|messages|prompt|inputs?)"\s*:', body))
    return b"inputs" in keys or (b"model" in keys and len(keys) > 1)


def _one_request(head: bytes) -> list[bytes]:
    """The headers, changed so that the connection carries no further request, which would go unread."""
    headers = [line for line in head.split(b"\r\n")[1:] if line and not line.lower().startswith(b"proxy-")]
    if any(line.lower().startswith(b"upgrade:") for line in headers):
        return headers
    return [line for line in headers if not line.lower().startswith(b"connection:")] + [b"Connection: close"]


def _outer_proxy(scheme: str, server: str) -> str | None:
    """The proxy that the agent would have used without Ratchet."""
    if is_loopback(_host(server)) or urllib.request.proxy_bypass(server):
        return None
    return urllib.request.getproxies().get(scheme)


def _credentials(proxy: str | None) -> list[bytes]:
    login = unquote(urlsplit(proxy or "").netloc.rpartition("@")[0])
    return [b"Proxy-Authorization: Basic " + b64encode(login.encode())] if login else []


async def _connect(address: str) -> _Streams:
    url = urlsplit(address if "//" in address else f"//{address}")
    secure = url.scheme == "https"
    return await asyncio.open_connection(url.hostname, url.port or (443 if secure else 80), ssl=secure)


async def _tunnel(server: str) -> _Streams:
    if not (outer := _outer_proxy("https", server)):
        return await _connect(server)
    reader, writer = await _connect(outer)
    head = f"CONNECT {server} HTTP/1.1\r\nHost: {server}".encode("latin-1")
    writer.write(b"\r\n".join([head, *_credentials(outer), b"", b""]))
    await reader.readuntil(b"\r\n\r\n")
    return reader, writer


async def _join(client: _Streams, server: _Streams, first: bytes) -> None:
    """Copy bytes both ways, until either side closes."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while piece := await reader.read(1 << 16):
                writer.write(piece)
                await writer.drain()
        writer.close()

    server[1].write(first)
    try:
        await asyncio.gather(copy(client[0], server[1]), copy(server[0], client[1]))
    finally:
        server[1].close()
