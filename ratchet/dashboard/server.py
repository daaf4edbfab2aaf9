"""Serves the dashboard. `ratchet dashboard` runs this file by its path, in the project's folder."""

import errno
import gc
import ipaddress
import json
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.text import printable

DEFAULT_PORT = 8501

_SETTINGS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "global.developmentMode": False,
    "logger.level": "warning",
    "runner.postScriptGC": False,  # a full collection walks every cached report
    "secrets.files": [],
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#2459c9",
    "theme.dark.primaryColor": "#3f74e0",
}

# Trace text is escaped and sanitised. Should both fail, the browser still fetches nothing from elsewhere.
_POLICY = (
    b"default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'wasm-unsafe-eval' blob:; "
    b"style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
)


class OwnPagesOnly:
    """Keeps other web pages out: they may not frame the dashboard or open its WebSocket."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            headers = Headers(scope=scope)
            if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
                await send({"type": "websocket.close", "code": 1008})
                return

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"content-security-policy", _POLICY)]
            await send(message)

        await self._app(scope, receive, send_with_policy)


def listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except (OSError, ValueError, TypeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            why = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise RatchetError(f"Cannot listen on {host!r}: {why}. Check --host and --port.") from None
        if port is not None:
            raise RatchetError(f"Port {port} is in use. Choose another with --port.") from None
        return listen(host, 0)


def is_writable(address: str, allow_writes: bool) -> bool:
    return allow_writes or ipaddress.ip_address(address).is_loopback


def configure_streamlit(host: str, address: str, port: int) -> None:
    """Only these settings apply: no config.toml, secrets file or STREAMLIT_ variable of the user's."""
    for name in [name for name in os.environ if name.startswith("STREAMLIT_")]:
        del os.environ[name]
    from streamlit import config, net_util

    # Streamlit has no setting for either. It asks a web service for this machine's address whenever a
    # request comes from an origin that it does not know.
    config.get_config_files = lambda file_name: []
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    settings = _SETTINGS | {"server.address": address, "server.port": port}
    if ipaddress.ip_address(address).is_loopback:  # a web page can point a name of its own at loopback
        settings["server.allowedHosts"] = ["localhost", "127.0.0.1", "::1", address, host]
    config.get_config_options(force_reparse=True, options_from_flags=settings)


def serve(host: str, port: int | None, allow_writes: bool) -> None:
    root = Project.load(required=False).root
    listener = listen(host, port)
    address, port = listener.getsockname()[:2]
    configure_streamlit(host, address, port)

    import streamlit as st
    import uvicorn

    from ratchet.dashboard import app, places, routes
    from ratchet.dashboard.visit import Site

    gc.set_threshold(100_000)  # or each page of a large run would walk the kept reports again and again
    site = Site(root, is_writable(address, allow_writes))

    @asynccontextmanager
    async def started(_: object) -> AsyncIterator[None]:
        threading.Thread(target=places.warm, args=(site,), daemon=True).start()
        shown = "localhost" if ipaddress.ip_address(address).is_unspecified else host
        print(f"Dashboard: http://{f'[{shown}]' if ':' in shown else shown}:{port}  (Ctrl-C stops it)")
        if not ipaddress.ip_address(address).is_loopback:
            can = "read the traces and change the project" if site.writable else "read the traces"
            print(f"There is no login: anyone who can reach {host} can {can}.")
        if not site.writable:
            print("It is read-only. To allow labels, audits and patches, add --allow-writes.")
        sys.stdout.flush()
        yield

    served = st.App(
        partial(app.show, site),
        lifespan=started,
        routes=routes.of(site),
        middleware=[Middleware(OwnPagesOnly)],
    )
    settings = uvicorn.Config(served, log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(settings).run([listener])


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            serve(**json.loads(sys.argv[1]))
    except RatchetError as problem:
        print(f"Error: {printable(str(problem))}", file=sys.stderr)
        sys.exit(problem.exit_status)
    os._exit(0)  # an ordinary exit aborts if a thread is still inside DuckDB
