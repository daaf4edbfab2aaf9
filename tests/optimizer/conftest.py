import shutil
from contextlib import chdir

import pytest

from ratchet.cli import main
from tests.support.server import ScriptedServer
from tests.support.shop import needs_examples, write_shop


@pytest.fixture
def shop(folder, serve):
    """shop(script, ...) writes the project and returns its model's server."""

    def make(script=needs_examples, **options):
        server = serve(script)
        write_shop(folder, server.url, **options)
        return server

    return make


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
