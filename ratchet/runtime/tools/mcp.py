"""An MCP server's tools as Ratchet tools, over standard input and output or over HTTP."""

import asyncio
import json
import os
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.records import ToolSchema
from ratchet.runtime.decisions import Halt
from ratchet.runtime.hooks.permissions import listed
from ratchet.runtime.tools.calls import ToolFailure
from ratchet.runtime.tools.tool import Tool
from ratchet.spec import AgentSpec, McpServer
from ratchet.text import shorten

try:
    import httpx2
    from mcp import Client, StdioServerParameters, stdio_client, types
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
except ImportError:
    raise RatchetError("agent.mcp needs the `mcp` extra: pip install 'agent-ratchet[mcp]'") from None

CONNECT_SECONDS = 60
_Ready = asyncio.Future[tuple[Client, list[types.Tool]]]
_lent: ContextVar["dict[_Server, _Link] | None"] = ContextVar("lent", default=None)  # to the running episode


@asynccontextmanager
async def connect(project: Project, spec: AgentSpec, others: Sequence[str]) -> AsyncIterator[list[Tool]]:
    """The tools of the agent's servers. One that shares its name, as with `others`, gets its server's too."""
    async with AsyncExitStack() as stack:
        offered: list[tuple[_Server, types.Tool]] = []
        for name, settings in spec.mcp.items():
            server = await stack.enter_async_context(aclosing(_Server(project, name, settings)))
            offered += [(server, tool) for tool in await server.link().tools()]
        counts = Counter([*others, *(tool.name for _, tool in offered)])
        yield [
            _wrap(
                server, tool, _qualified(server.name, tool.name, spec) if counts[tool.name] > 1 else tool.name
            )
            for server, tool in offered
        ]


@asynccontextmanager
async def isolated() -> AsyncIterator[None]:
    """The episode that runs in here meets nothing that another left in a server's process or session."""
    lent: dict[_Server, _Link] = {}
    previous = _lent.set(lent)
    try:
        yield
    finally:
        _lent.reset(previous)
        await asyncio.gather(*(server.take_back(link) for server, link in lent.items()))


def _qualified(server: str, tool: str, spec: AgentSpec) -> str:
    """A tool must not slip past a permission by being renamed."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}_{tool}")[:64]
    for setting in ("deny", "approve"):
        patterns = getattr(spec.permissions, setting)
        if listed(tool, patterns) and not listed(name, patterns):
            raise RatchetError(
                f"ratchet.yaml: several tools are called {tool}, so that of {server} is offered as {name}. "
                f"Add that name to agent.permissions.{setting}."
            )
    return name


class _Server:
    """Episodes share one link while they only read. An isolated one that does more gets a link of its own."""

    def __init__(self, project: Project, name: str, server: McpServer) -> None:
        for variable in filter(None, (*server.env, server.token_env)):
            if variable not in os.environ:
                raise RatchetError(f"ratchet.yaml: agent.mcp.{name} needs {variable}. Export it.")
        self.name, self._new_link = name, partial(_Link, project, name, server)
        self._shared, self._always_shared = self._new_link(), server.shared
        self._own: set[_Link] = set()

    def link(self, *, reads_only: bool = True) -> "_Link":
        lent = _lent.get()
        if lent is None or self._always_shared or (reads_only and self not in lent):
            return self._shared
        if self not in lent:
            lent[self] = self._new_link()
            self._own.add(lent[self])
        return lent[self]

    async def take_back(self, link: "_Link") -> None:
        await link.aclose()
        self._own.discard(link)

    async def aclose(self) -> None:
        await asyncio.gather(*(link.aclose() for link in (self._shared, *self._own)))


class _Link:
    """To one server. It lives in a task of its own, so that its failure cannot cancel an episode."""

    def __init__(self, project: Project, name: str, server: McpServer) -> None:
        self.name, self._project, self._server = name, project, server
        self._holders: list[asyncio.Task[None]] = []
        self._start()

    async def tools(self) -> list[types.Tool]:
        return (await asyncio.shield(self._ready))[1]

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """If the server is gone, the episode is errored, and the server is started again for the next."""
        ready = self._ready
        try:
            client, _ = await asyncio.shield(ready)
            return await client.call_tool(tool, arguments)
        except (CannotJudge, ConnectionClosedError, SessionNotFoundError) as error:
            if ready is self._ready:  # or else another call has noticed
                self._finished.set()
                self._start()
            why = f"The MCP server {self.name} was lost in a call of {tool}: {shorten(str(error), 300)}"
            raise Halt("harness_error", why) from None

    async def aclose(self) -> None:
        self._finished.set()
        if self._ready.cancel():
            self._holders[-1].cancel()
        elif not self._ready.cancelled():
            self._ready.exception()  # a restart may have failed with no call to notice
        await asyncio.gather(*self._holders, return_exceptions=True)

    def _start(self) -> None:
        self._ready: _Ready = asyncio.get_running_loop().create_future()
        self._finished = asyncio.Event()
        self._holders.append(asyncio.create_task(self._hold(self._ready, self._finished)))

    async def _hold(self, ready: _Ready, finished: asyncio.Event) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as timer, AsyncExitStack() as stack:
                transport = await _transport(self._project, self._server, stack)
                client = await stack.enter_async_context(Client(transport))
                ready.set_result((client, await _tools_of(client)))
                timer.reschedule(None)
                await finished.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(self._unreachable(error))

    def _unreachable(self, error: BaseException) -> CannotJudge:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        why = f"no reply in {CONNECT_SECONDS} s" if isinstance(error, TimeoutError) else str(error)
        return CannotJudge(
            f"Cannot connect to the MCP server {self.name} ({shorten(why, 200)}). "
            f"Start it, or correct agent.mcp.{self.name} in ratchet.yaml."
        )


async def _tools_of(client: Client) -> list[types.Tool]:
    tools, cursor = [], None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools


async def _transport(project: Project, server: McpServer, stack: AsyncExitStack) -> Any:
    if server.command:
        program, *arguments = server.command
        env = {name: os.environ[name] for name in server.env}
        started = StdioServerParameters(command=program, args=arguments, env=env, cwd=project.root)
        return stdio_client(started, errlog=sys.__stderr__ or sys.stderr)
    headers = {"Authorization": f"Bearer {os.environ[server.token_env].strip()}"} if server.token_env else {}
    http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=10))
    await stack.enter_async_context(http)
    return streamable_http_client(server.url or "", http_client=http, keep_open_on_network_error=True)


def _wrap(server: _Server, tool: types.Tool, name: str) -> Tool:
    hints = tool.annotations or types.ToolAnnotations()

    async def call(**arguments: Any) -> str:
        result = await server.link(reads_only=bool(hints.read_only_hint)).call(tool.name, arguments)
        if result.is_error:
            raise ToolFailure(_content(result))
        return _content(result)

    mutates = None if hints.read_only_hint is None else not hints.read_only_hint
    schema = ToolSchema(name, tool.description or "", tool.input_schema, mutates)
    return Tool.from_schema(schema, call, idempotent=bool(hints.read_only_hint or hints.idempotent_hint))


def _content(result: types.CallToolResult) -> str:
    """Its text, and its structured content unless the text says the same."""
    texts, data = list(map(_text, result.content)), result.structured_content
    said = list(map(_parsed, texts))
    # The SDK wraps what is no object, and gives a list's items a text each.
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    values = list(map(_parsed, value if isinstance(value, list) else [value]))
    if data not in (None, {}) and data not in said and value not in said and values != said:
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


def _text(part: Any) -> str:
    part = getattr(part, "resource", part)
    text: str = getattr(part, "text", f"[{type(part).__name__}: {getattr(part, 'uri', 'not shown')}]")
    return text
