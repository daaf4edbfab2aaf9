"""Against a server made with the official SDK."""

import asyncio
import socket
import subprocess
import sys
import time

import pytest

from ratchet import RatchetError
from ratchet.config import Project
from ratchet.runtime.decisions import Halt
from ratchet.runtime.tools.mcp import connect, isolated
from ratchet.spec import AgentSpec
from tests.support.agents import calls, results

pytestmark = pytest.mark.slow
SERVER = """
import asyncio, os, sys
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations

server = MCPServer("test")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def half(n: int) -> int:
    "Halves an even number."
    if n % 2:
        raise ToolError("odd")
    return n // 2

@server.tool()
def secrets(context: Context) -> str:
    request = context.request_context.request
    return request.headers["authorization"] if request else f"{os.getenv('PASSED')} {os.getenv('KEPT')}"

@server.tool()
async def stall() -> str:
    open("stalled", "w").close()
    await asyncio.sleep(60)

@server.tool()
def stock() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="Found.")], structured_content={"left": 3})

notes = []

@server.tool()
def note() -> int:
    notes.append(1)
    return len(notes)

@server.tool()
def die() -> str:
    os._exit(1)

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


@pytest.fixture(params=["stdio", "http"])
def server(request, write, monkeypatch):
    """The settings, and what `secrets` should return."""
    monkeypatch.setenv("PASSED", "yes")
    monkeypatch.setenv("KEPT", "no")
    command = [sys.executable, str(write("server.py", SERVER))]
    if request.param == "stdio":
        yield {"command": command, "env": ["PASSED"]}, "yes None"
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)]) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.05)
        yield {"url": f"http://127.0.0.1:{port}/mcp", "token_env": "PASSED"}, "Bearer yes"
        process.kill()


async def test_its_tools_are_called_and_its_death_is_no_fault_of_the_agent(play, server, folder, clock):
    halves = [("half", {"n": n}) for n in (8, 3, "x")]
    script = calls(*halves, ("stall", {}), ("secrets", {}), ("die", {}))
    (episode, _), _ = await asyncio.gather(
        play(script, mcp={"test": server[0]}, limits={"tool_retries": 0}),
        clock.skip_when((folder / "stalled").exists, 31),
    )
    found = results(episode)
    assert [error for error, _ in found[:5]] == [None, "tool_error", "invalid_arguments", "timeout", None]
    assert (found[0][1], "odd" in found[1][1], found[4][1]) == ("4", True, server[1])
    assert (episode.stop, "MCP server test was lost" in episode.error) == ("harness_error", True)
    assert (episode.tools[0].description, episode.tools[0].mutates) == ("Halves an even number.", False)


async def test_a_server_that_is_not_there(play, serve):
    closed = serve(None)
    closed.close()
    for settings in (
        {"command": ["no-such-program"]},
        {"command": [sys.executable, "-V"]},
        {"url": closed.url},
    ):
        with pytest.raises(RatchetError, match=r"Cannot connect to the MCP server s .*agent\.mcp\.s"):
            await play([], mcp={"s": settings})


async def test_two_servers_share_a_name_and_one_that_dies_is_started_again(write, folder):
    server = {"command": [sys.executable, str(write("server.py", SERVER))]}
    project, spec = Project.load(folder, required=False), AgentSpec(mcp={"wiki": server, "my desk": server})
    async with connect(project, spec, []) as offered:
        tools = {tool.name: tool for tool in offered}
        assert await tools["my_desk_stock"]() == 'Found.\n{"left": 3}'
        with pytest.raises(Halt):
            await tools["wiki_die"]()
        assert await tools["wiki_half"](n=8) == "4"
        for _ in range(2):  # what one case leaves in the server does not reach the next
            async with isolated():
                assert [await tools["wiki_note"](), await tools["wiki_note"]()] == ["1", "2"]
    guarded = AgentSpec(mcp={"wiki": server}, permissions={"deny": ["di*"]})
    with pytest.raises(RatchetError, match=r"offered as wiki_die.*permissions\.deny"):
        async with connect(project, guarded, ["die"]):
            pass
