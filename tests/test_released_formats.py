"""What users stored with a released version opens whole in this one. Never regenerate tests/fixtures/v*."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import msgspec
import pytest

from ratchet.config import Project
from tests.support.server import reply

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("v?"))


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


@pytest.fixture(params=sorted((Path(__file__).parent / "fixtures").glob("v?-*")), ids=lambda path: path.name)
def unpack(request, folder):
    """unpack("judged") puts one of a release's projects here, and returns what that release said of it."""

    def project(name):
        with tarfile.open(request.param / f"{name}.tar.xz") as packed:
            packed.extractall(folder, filter="data")
        return json.loads((request.param / "expected.json").read_text())

    return project


def test_labels_reviews_and_explanations_open(unpack, cli, store):
    from ratchet.evalsets.judges.blind import stored_picks

    said = unpack("judged")
    labels = "SELECT episode_id, name, passed, reason, source FROM scores"
    labels += " WHERE source <> 'scorer' ORDER BY ALL"
    assert cli("sql", labels, "--json").json == said["labels"]
    assert holds(cli("agreement", "before", "--json").json, said["agreement"])
    assert holds(
        cli("review", "before", "after", "--picks", said["picks_file"], "--json").json, said["review"]
    )
    assert list(stored_picks(store).values()) == ["A"]
    explained = [p for p in cli("analyze", "failed", "--json").json["patterns"] if p["basis"] == "model"]
    assert said["explained"] and holds(explained, said["explained"])


def test_a_cache_a_baseline_and_runs_still_match(unpack, cli):
    said = unpack("judged")
    for baseline in ("baseline.json", "before"):
        result = cli("eval", "desk", "--cache", "recorded", "--replay", "--baseline", baseline, "--json")
        assert (result.status, result.json["passed"], result.json["baseline"]["changed"]) == (0, 24, [])
    same = cli("compare", "before", result.json["run_id"], "--json").json
    assert (same["cases"], same["wins"], same["losses"], same["warnings"]) == (36, 0, 0, [])
    counts = {key: said["compare"][key] for key in ("verdict", "cases", "wins", "losses", "delta")}
    assert holds(cli("compare", "before", "after", "--json").json, counts)
    assert cli("eval", "--resume", "before", "--json").json["passed"] == 24


def test_an_unfinished_rescoring_is_not_paid_for_again(unpack, cli, serve, monkeypatch):
    left = unpack("judged")["rescore"]["estimate"]
    server = serve(lambda _: reply("pass"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert cli("rescore", "logs", "--suite", "desk", "--json").json["rescored"] == left["episodes"]
    assert 0 < len(server.requests) == left["judge_calls"] < left["episodes"]


def test_stored_embeddings_are_not_computed_again(unpack, monkeypatch):
    from ratchet.analyzer.topics import vectors

    unpack("judged")
    monkeypatch.setattr(vectors, "local_encoder", lambda *_, **__: pytest.fail)
    embed = vectors.stored_embeddings(Project.load(), "local:Xenova/all-MiniLM-L6-v2")
    assert embed(["Where is my order?", "Please refund me."]).shape == (2, 384)


def test_proposals_of_a_named_prompt_and_of_files_and_a_gate_result_open(unpack, cli, folder):
    from ratchet.gating.gate_results import load_all

    said = unpack("coded")
    assert holds(cli("proposals", "list", "--json").json, said["proposals"])
    for shown in said["shown"]:
        kept = {key: shown[key] for key in ("edits", "diff", "verdict", "delta", "interval", "cases")}
        assert holds(cli("proposals", "show", shown["id"], "--json").json, kept)
        before = {path: path.read_bytes() for path in folder.glob("*.*") if path.is_file()}
        assert cli("proposals", "accept", shown["id"]).status == 0
        added = [line[1:] for line in shown["diff"].splitlines() if line[0] == "+" and line[:3] != "+++"]
        written = "".join(path.read_text() for path in folder.glob("*.*") if path.is_file())
        assert added and all(line in written for line in added)
        assert cli("proposals", "revert", shown["id"]).status == 0
        assert {path: path.read_bytes() for path in folder.glob("*.*") if path.is_file()} == before
    (result,) = load_all(Project.load(), pytest.fail)
    assert (result.id, result.passed, result.delta) == (said["gate"]["id"], True, said["gate"]["delta"])


def test_format_2_opens_with_its_audit_backtests_labels_and_baseline(cli, folder):
    from ratchet.gating.gate_results import load_all

    with tarfile.open(Path(__file__).parent / "fixtures/format-2.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    said = json.loads((folder / "expected.json").read_text())
    labels = "SELECT episode_id, passed, reason, author FROM scores WHERE source = 'label'"
    assert cli("sql", labels, "--json").json == said["labels"]
    assert holds(cli("audit", "logs", "--estimate", "--json").json, said["audit"])
    assert holds(cli("proposals", "list", "--json").json, said["proposals"])
    stored = {result.id: result for result in load_all(Project.load(), pytest.fail, kind="backtests")}
    tested = stored[said["backtest"]["id"]]
    figures = {key: getattr(tested, key) for key in ("id", "verdict", "passed", "delta")}
    assert figures | {"dropped": tested.backtest.dropped} == said["backtest"]
    result = cli("eval", "--baseline", "baseline.json", "--json")
    assert (result.status, result.json["passed"], result.json["baseline"]["changed"]) == (0, 10, [])
