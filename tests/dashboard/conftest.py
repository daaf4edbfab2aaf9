import shutil
from contextlib import chdir

import pytest

from ratchet.cli import main
from ratchet.dashboard.visit import Site
from tests.dashboard.page import Page
from tests.support.browser import LAPTOP, chromium, dashboard, go, move
from tests.support.server import ScriptedServer
from tests.support.shop import needs_examples, write_shop


@pytest.fixture(scope="session")
def _shop(tmp_path_factory):
    folder, server = tmp_path_factory.mktemp("shop"), ScriptedServer(needs_examples)
    write_shop(folder, server.url, extra="optimize: {rounds: 1}\n")
    for command in (["eval", "--name", "before"], ["optimize"]):
        with chdir(folder), pytest.raises(SystemExit, match="0"):
            main(command)
    yield folder
    server.close()


@pytest.fixture
def shop(_shop, folder):
    """The working directory holds a run (12 of 46 passed) and a proposal that passed. Returns its id."""
    shutil.copytree(_shop, folder, dirs_exist_ok=True)
    return next(path.name for path in (folder / "proposals").iterdir() if path.is_dir())


@pytest.fixture(scope="session")
def _served(tmp_path_factory):
    """A folder and the address of its dashboard. Starting one takes seconds, so the tests share it."""
    folder = tmp_path_factory.mktemp("served")
    with dashboard(folder) as address:
        yield folder, address


@pytest.fixture
def folder(folder, request, monkeypatch):
    """An empty working directory: for a test that uses `start`, the one that is served."""
    if "start" not in request.fixturenames:
        return folder
    served, _ = request.getfixturevalue("_served")
    for left in list(served.iterdir()):
        left.rename(folder / left.name)
    monkeypatch.chdir(served)
    return served


# Between tests the tab stops polling, so that it does not open a store that is being moved.
_PAUSABLE = """{
  const every = window.setInterval;
  window.setInterval = (work, ms) => every(() => window.paused || work(), ms);
}"""


@pytest.fixture(scope="package")
def _tab(_served):
    """Loading Streamlit takes seconds, so the tests share one tab. Yields it, and what went wrong."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    _, server = _served
    wrong = []
    with chromium() as browser:
        context = browser.new_context(base_url=server)
        context.set_default_timeout(90_000)
        context.add_init_script(_PAUSABLE)
        context.on("weberror", lambda error: wrong.append(error.error))
        context.on("request", lambda r: r.url.removeprefix("blob:").startswith(server) or wrong.append(r.url))
        page = go(context.new_page(), "/changes")
        page.evaluate("window.paused = true")
        yield page, wrong


@pytest.fixture
def start(_tab, folder):
    """start(address) opens a page of the working directory's dashboard. No request may go anywhere else."""
    page, wrong = _tab

    def open_page(address="/", size=LAPTOP):
        page.set_viewport_size(size)
        page.evaluate("window.paused = false")
        return move(page, address)

    yield open_page
    for other in page.context.browser.contexts:
        for tab in other.pages:
            if tab is not page:
                tab.close()
    page.unroute_all()
    page.evaluate("window.paused = true; localStorage.clear()")
    move(page, "/changes")
    found = [wrong.pop() for _ in list(wrong)]
    assert found == []


@pytest.fixture
def visit(folder):
    """visit(address) draws a page in this process."""
    return Page(Site(folder, writable=True)).visit
