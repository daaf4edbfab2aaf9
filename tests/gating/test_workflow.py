"""The manual's pull-request workflow. Its scripts run against a local remote, with a stand-in for pip."""

import os
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from ratchet.config import Project
from ratchet.gating.ledger import Ledger
from tests.support.docs import blocks
from tests.support.repository import commit, git

(WORKFLOW,) = [body for _, _, body, _ in blocks("gate.md") if body.startswith("name: gate")]
JOB = YAML(typ="safe").load(WORKFLOW)["jobs"]["gate"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_it_passes_actionlint(write):
    subprocess.run(["actionlint", write("gate.yml", WORKFLOW)], check=True)


@pytest.fixture
def run_job(write, folder, tmp_path_factory):
    """The working directory is the remote, with a pull request's branch checked out."""
    write("ratchet.yaml", "agent: {entry: 'app:answer'}\nsuites: {main: {cases: cases.jsonl}}\n")
    write("cases.jsonl", [{"input": f"Item {n}", "expected": "yes", "split": "holdout"} for n in range(10)])
    write("app.py", "def answer(text):\n    return 'no'\n")
    git("init", "-qb", "main")
    commit()
    git("switch", "-qc", "change")

    def run(*, labelled, fork=False):
        runner = tmp_path_factory.mktemp("runner")
        git("clone", "-q", folder, runner / "work")
        git("checkout", "-q", "--detach", cwd=runner / "work")
        (runner / "pip").symlink_to(shutil.which("true"))
        env = os.environ | {
            "PATH": f"{runner}{os.pathsep}{os.environ['PATH']}",
            "WANTED": str(labelled).lower(),
            "FORK": str(fork).lower(),
            "GITHUB_BASE_REF": "main",
            "GITHUB_WORKSPACE": str(runner / "work"),
            "GITHUB_STEP_SUMMARY": str(runner / "summary.md"),
            "RUNNER_TEMP": str(runner),
        }
        _, *steps = JOB["steps"] if labelled and not fork else JOB["steps"][:-1]
        test, *keep = (
            subprocess.run(["bash", "-ec", step["run"]], cwd=runner / "work", env=env).returncode
            for step in steps
        )
        assert not any(keep)
        git("fetch", "-q", cwd=runner / "work")
        return test, len(Ledger(Project.load(runner / "work")).looks)

    return run


@pytest.mark.slow
def test_a_verdict_holds_for_its_commit_and_a_fork_is_refused(run_job, write):
    assert "if" not in JOB, "a job that is skipped counts as passed"
    write("app.py", "def answer(text):\n    return 'never'\n")
    commit()
    head = git("rev-parse", "change")
    assert run_job(labelled=False) == (0, 0)
    assert run_job(labelled=True, fork=True) == (1, 0)
    assert [run_job(labelled=labelled) for labelled in (True, True, False)] == [(1, 1)] * 3
    assert git("rev-parse", "change") == head
    write("app.py", "def answer(text):\n    return 'yes'\n")
    commit()
    assert [run_job(labelled=True) for _ in range(2)] == [(0, 2)] * 2
