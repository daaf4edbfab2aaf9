"""What two arms may and may not share, and that no copy outlives Ratchet."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.gating.arms.copies import Tree
from ratchet.gating.arms.relocation import environment_for, move_settings, moved_project
from ratchet.gating.arms.scratch import scratch_folder
from tests.support.repository import commit, git


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture
def copies(folder, outside):
    """Copies the working directory, at HEAD and as it is now."""

    def make():
        tree = Tree.around(Project.load(required=False))
        tree.export_to(outside / "old", "HEAD")
        tree.copy_to(outside / "new")
        return outside / "old", outside / "new"

    return make


def test_data_is_each_arms_own_however_large_or_linked(write, folder, outside, copies):
    write(".gitignore", "*.db\nmany\nignored-link\n")
    (folder / "shop.db").write_bytes(b"x" * (21 << 20))
    for n in range(250):
        write(f"many/{n}", "")
    (outside / "data").mkdir()
    (outside / "data/orders").write_text("kept")
    (folder / "tracked-link").symlink_to(outside / "data")
    (folder / "ignored-link").symlink_to(os.path.relpath(outside / "data/orders"))
    (folder / "absolute-link").symlink_to(folder / "many")
    commit()
    (folder / "logs").mkdir()
    for arm in copies():
        for name in ("shop.db", "many/0", "tracked-link/orders", "ignored-link", "absolute-link/1"):
            assert (arm / name).exists() and (arm / name).resolve().is_relative_to(arm)
            (arm / name).write_text("changed")
        assert (arm / "logs").is_dir()
    assert ((folder / "shop.db").stat().st_size, (outside / "data/orders").read_text()) == (21 << 20, "kept")


def test_too_much_data_is_refused_by_name_unless_it_is_left_out(write, folder, copies):
    write(".gitignore", "dumps\n")
    commit()
    with write("dumps/all.sql", "").open("wb") as sparse:
        sparse.truncate(3 * 10**9)
    with pytest.raises(RatchetError, match=r"over 2 GB.*dumps/all\.sql.*not_copied"):
        copies()
    write("ratchet.yaml", "optimize: {not_copied: [dumps/all.sql]}\n")
    assert [list((arm / "dumps").iterdir()) for arm in copies()] == [[], []]


def test_only_installed_packages_are_shared_and_a_workspace_package_is_the_arms_own(write, folder, copies):
    write(".gitignore", "node_modules\ntools/\n")
    write("tools/env/pyvenv.cfg", "")
    write("tools/notes.txt", "")
    write("node_modules/dep/index.js", "")
    write("node_modules/.cache/build", "")
    write("packages/units/index.js", "old")
    for link, target in {
        "@shop/units": "../../packages/units",
        ".bin/units": "../@shop/units/index.js",
    }.items():
        (folder / "node_modules" / link).parent.mkdir()
        (folder / "node_modules" / link).symlink_to(target)
    commit()
    write("packages/units/index.js", "new")
    for arm in copies():
        for name in ("@shop/units/index.js", ".bin/units"):
            assert (arm / "node_modules" / name).read_text() == arm.name
        shared = [name for name in ("node_modules/dep", "tools/env", "tools") if (arm / name).is_symlink()]
        assert (shared, (arm / "node_modules/.cache").exists()) == (["node_modules/dep", "tools/env"], False)


def test_each_arm_has_its_own_version_of_a_submodule(write, outside, copies):
    (outside / "library").mkdir()
    (outside / "library/rules.py").write_text("old")
    commit(outside / "library")
    git("init", "-q")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", outside / "library", "vendor/library")
    commit()
    write("vendor/library/rules.py", "new")
    commit("vendor/library")
    assert [(arm / "vendor/library/rules.py").read_text() for arm in copies()] == ["old", "new"]


def test_absolute_paths_in_variables_lead_into_the_copy(write, folder, copies, monkeypatch):
    write(".gitignore", ".env\n.venv\n")
    write(".venv/pyvenv.cfg", "")
    write(".env", f"DB=sqlite:///{folder}/shop.db\nOTHER={folder}-2/shop.db\n")
    commit()
    monkeypatch.setenv("PLACES", f"{folder}/.venv/bin:{folder}/bin:{folder}")
    monkeypatch.setenv("GIT_DIR", str(folder / ".git"))
    project, (old, _) = Project.load(required=False), copies()
    tree = Tree.around(project)
    variables = environment_for(project, tree, old)
    assert (variables["PLACES"], "GIT_DIR" in variables) == (f"{folder}/.venv/bin:{old}/bin:{old}", False)
    move_settings(tree, old)
    assert (old / ".env").read_text() == f"DB=sqlite:///{old}/shop.db\nOTHER={folder}-2/shop.db\n"


@pytest.mark.parametrize("name", ["config.local.yaml", "prod.env", "conf/settings.toml"])
def test_any_settings_file_leads_into_the_copy(write, folder, copies, monkeypatch, name):
    monkeypatch.setenv("HOME", str(folder.parent))
    spellings = [folder, *(f"{home}/{folder.name}" for home in ("~", "$HOME", "${HOME}"))]
    write(".gitignore", "*.local.yaml\n")
    write(name, "".join(f'db = "{top}/orders.db"\n' for top in spellings))
    commit()
    for arm in copies():
        move_settings(Tree.around(Project.load(required=False)), arm)
        assert (arm / name).read_text() == f'db = "{arm}/orders.db"\n' * 4


def test_an_mcp_server_gets_the_arms_own_database(write, folder, outside):
    write(
        "ratchet.yaml", f"agent: {{model: m, mcp: {{shop: {{command: [serve, '--db={folder}/shop.db']}}}}}}"
    )
    project = Project.load()
    agent = moved_project(project, Tree.around(project), outside).config.agent
    assert (agent.mcp["shop"].command, agent.command) == (("serve", f"--db={outside}/shop.db"), None)


HOLDS_A_COPY = """
from ratchet.gating.arms.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / ".env").touch()
    print(folder, flush=True)
    input()
"""


def test_a_copy_goes_when_ratchet_is_killed(outside):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(outside)}
    with subprocess.Popen([sys.executable, "-c", HOLDS_A_COPY], env=environment, **pipes) as process:
        copy = Path(process.stdout.readline().strip())
        assert (copy / ".env").exists()
        process.kill()
    deadline = time.monotonic() + 60
    while copy.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_next_run_removes_a_copy_that_a_power_cut_left_but_none_in_use(outside, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(outside))
    left = outside / "ratchet-copies-left"
    with scratch_folder() as in_use:
        left.mkdir()
        for path in (left / "in-use.lock", left / ".env", in_use / ".env"):
            path.touch()
        with scratch_folder():
            assert (left.exists(), (in_use / ".env").exists()) == (False, True)
    assert list(outside.iterdir()) == []
