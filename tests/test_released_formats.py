"""What users stored with a released version opens whole in this one. Never regenerate tests/fixtures/v*."""

import gzip
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from ratchet.config import Project

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("v*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def expected(request, folder):
    """The working directory holds that release's project, and its store with writes still in the spool."""
    shutil.copytree(request.param / "project", folder, dirs_exist_ok=True)
    shutil.copytree(request.param / "spool", folder / ".ratchet/spool")
    (folder / ".ratchet/traces.duckdb").write_bytes(
        gzip.decompress((request.param / "traces.duckdb.gz").read_bytes())
    )
    return json.loads((request.param / "expected.json").read_text())


def holds(now, then):
    """Whether everything that was there still is. Later versions may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def test_the_store_opens_whole(expected, store, cli):
    stored = store.episodes([episode["id"] for episode in expected["episodes"]])
    assert holds(json.loads(msgspec.json.encode(stored)), expected["episodes"])
    for query, rows in expected["queries"].items():
        assert holds(cli("sql", query, "--json").json, rows), query
    assert holds(cli("analyze", "before", "--json").json, expected["analyze"])


def test_the_project_keeps_its_version_and_its_proposal_can_be_accepted_and_reverted(expected, cli, folder):
    assert Project.load().spec().hash == expected["agent"]
    assert holds(cli("proposals", "list", "--json").json, expected["proposals"])
    proposal, before = expected["proposals"][0]["id"], (folder / "ratchet.yaml").read_bytes()
    assert cli("proposals", "accept", proposal).status == 0
    assert Project.load().spec().hash == expected["patched"]
    assert cli("proposals", "revert", proposal).status == 0
    assert (folder / "ratchet.yaml").read_bytes() == before


def test_the_ledger_still_counts_its_looks(expected):
    from ratchet.evalsets.suite import load_suite
    from ratchet.gating.ledger import Ledger

    holdout = load_suite(Project.load()).select(split="holdout")
    assert sorted(case.id for case in holdout) == expected["holdout"]
    assert Ledger(Project.load()).wear(holdout).looks == 1
