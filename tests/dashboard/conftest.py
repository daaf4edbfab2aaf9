import shutil
from contextlib import chdir

import pytest

from ratchet.cli import main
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
