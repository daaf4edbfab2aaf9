"""No git operation takes a look back, and a team shares the looks through git."""

import pytest

from ratchet.config import Project
from ratchet.gating.ledger import FILE, Ledger, Look
from tests.support.repository import commit, git


def ledger(folder="bot"):
    return Ledger(Project.load(folder))


def look(name, folder="bot"):
    ledger(folder).record(Look(name, 0, "main", ["a case"]))


@pytest.fixture(autouse=True)
def repository(write):
    write("bot/ratchet.yaml", "")
    write("other/ratchet.yaml", "")
    git("init", "-qb", "main")
    look("first")
    commit()


@pytest.mark.parametrize(
    "undo",
    [
        ["checkout -q -- ."],
        ["stash -qa"],
        ["reset -q --hard", "clean -qfdx"],
        ["switch -qc try", "commit -qam Try", "switch -q main", "branch -qD try"],
    ],
)
def test_a_look_survives_and_returns_to_the_shared_file(folder, undo):
    look("second")
    for command in undo:
        git(*command.split())
    assert "second" not in (folder / "bot" / FILE).read_text()
    assert (ledger().counts(), ledger("other").counts()) == ({"a case": 2}, {})
    look("third")
    assert (folder / "bot" / FILE).read_text().count("a case") == 3


def test_worktrees_share_their_looks_even_from_a_hook(tmp_path_factory, monkeypatch):
    linked = tmp_path_factory.mktemp("linked")
    git("worktree", "add", "-q", linked)
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", git("rev-parse", "--absolute-git-dir", cwd=linked).strip())
        look("second", linked / "bot")
    assert set(ledger().looks) == {"first", "second"}


def test_two_clones_looks_merge_without_a_conflict(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    git("clone", "-q", ".", clone)
    look("theirs", clone / "bot")
    look("mine")
    commit(clone)
    commit()
    git("pull", "-q", "--no-rebase", "--no-edit", clone, "main")
    assert set(ledger().looks) == {"first", "mine", "theirs"}
