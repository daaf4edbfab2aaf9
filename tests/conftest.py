import json
import os
import shutil
import sys
import textwrap
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pytest

from ratchet.cli import main
from ratchet.config import Project
from ratchet.recorder.store.store import Store
from tests.support.clock import Clock
from tests.support.server import ScriptedServer
from tests.support.shop import needs_examples, write_shop

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
NOT_QUICK = {"model", "browser", "frameworks", "cluster", "slow"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if NOT_QUICK.isdisjoint(mark.name for mark in item.iter_markers()):
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """No test can reach a hosted model or use a real key by accident."""
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    providers = ("OPENAI_API_", "ANTHROPIC_", "AZURE_OPENAI_", "GEMINI_", "GOOGLE_")
    for name in [name for name in os.environ if name.startswith(providers)]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("COLUMNS", raising=False)  # output wraps the same in every terminal and under xdist
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public data folder ../shared/data is absent")
    return SHARED


@pytest.fixture
def serve():
    """serve(script) starts a scripted model server."""
    servers = []

    def start(script):
        servers.append(ScriptedServer(script))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
async def clock(monkeypatch):
    """clock.skip(seconds) moves time on. Code in a project's files reaches it as `time.monotonic.skip`."""
    monkeypatch.setattr(time, "monotonic", Clock())
    return time.monotonic


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def write(folder):
    """write(name, text), or write(name, [objects]) for JSONL, in the working directory."""

    def write_file(name, content):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = not isinstance(content, str)
        path.write_text(
            "".join(json.dumps(row) + "\n" for row in content) if lines else textwrap.dedent(content)
        )
        return path

    return write_file


@pytest.fixture
def store(folder):
    return Store(Project.load(folder, required=False))


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(folder, capsys):
    """cli("eval", "--json") runs the command in this process, in the working directory."""

    def run(*arguments):
        capsys.readouterr()
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code or 0
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def _optimized(tmp_path_factory):
    folder, server = tmp_path_factory.mktemp("optimized"), ScriptedServer(needs_examples)
    write_shop(folder, server.url, extra="optimize: {rounds: 1}\n")
    with chdir(folder), pytest.raises(SystemExit, match="0"):
        main(["optimize"])
    yield folder, server
    server.close()


@pytest.fixture
def optimized(_optimized, folder):
    """The working directory holds a project with one proposal that passed. Returns its id."""
    shutil.copytree(_optimized[0], folder, dirs_exist_ok=True)
    return next(path.name for path in (folder / "proposals").iterdir() if path.is_dir())
