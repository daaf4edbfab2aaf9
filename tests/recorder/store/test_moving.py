"""export, merge and prune."""

import time

import pandas as pd
import pytest
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, Score, Step
from ratchet.spec import AgentSpec

SPEC = AgentSpec(prompt="Be brief.")


def shard(store, number, total=3, run_id=None):
    run = Run(
        run_id or f"r{number}",
        "ci",
        planned=2,
        finished_at=1.0,
        meta={"experiment": "x", "shard": [number, total]},
    )
    steps, scores = (Step("user", "hi"),), (Score("s", True),)
    episodes = [
        Episode(f"{run.id}-{n}", run.id, steps, scores=scores, agent_hash=SPEC.hash) for n in range(2)
    ]
    store.write(runs=[run], episodes=episodes, specs=[SPEC])
    return episodes


def store_in(folder):
    folder.mkdir()
    return Store(Project.load(folder, required=False))


def test_shards_from_stores_and_exports_make_one_run(cli, store, folder, monkeypatch):
    episodes = shard(store, 1) + shard(store_in(folder / "b"), 2) + shard(store_in(folder / "c"), 3)
    with monkeypatch.context() as patch:
        patch.chdir("c")
        assert cli("export", "../c.jsonl.gz", "--json").json["rows"] == 2
    first = cli("merge", "b", "--json")
    assert first.json["episodes"] == 4
    assert "Of its 3 shards, missing: 3" in first.err
    second = cli("merge", "c.jsonl.gz", "b/.ratchet", "c", "--json")
    assert (second.json["episodes"], second.json["problems"]) == (2, [])
    (run,) = store.runs()
    assert (run.name, run.planned, "shard" in run.meta, bool(run.finished_at)) == ("ci", 6, False, True)
    assert list(store.run_episodes(run.id)) == [replace(episode, run_id=run.id) for episode in episodes]
    assert store.spec(SPEC.hash) == SPEC


def test_a_shard_that_ran_twice_is_refused(cli, store):
    shard(store, 1)
    shard(store, 1, run_id="again")
    result = cli("merge")
    assert result.status == 2
    assert "Shard 1/3 was run twice" in result.err


def test_import_reads_an_export_and_a_cut_one_changes_nothing(cli, store, folder, monkeypatch):
    episode = Episode(
        "a", "r", (Step("user", "hi"),), scores=(Score("label", False, source="label", at=2.0),)
    )
    store.write(runs=[Run("r", "mine")], episodes=[episode, replace(episode, id="b")])
    assert (
        cli("export", "all.jsonl").status
        == cli("export", "steps.parquet", "--view", "steps", "--run", "mine").status
        == 0
    )
    assert pd.read_parquet("steps.parquet")["content"].tolist() == ["hi", "hi"]
    (folder / "cut.jsonl").write_bytes((folder / "all.jsonl").read_bytes()[:-9])
    other = store_in(folder / "other")
    monkeypatch.chdir("other")
    assert "cut.jsonl, line 2" in cli("merge", "../cut.jsonl").err
    assert not other.exists()
    assert cli("import", "../all.jsonl", "--json").json["episodes"] == 2
    assert other.episode("a") == episode


@pytest.mark.parametrize(
    "arguments", [("export", "x.txt"), ("merge", "nowhere"), ("prune", "--older-than", "-1")]
)
def test_bad_usage(cli, folder, arguments):
    assert cli(*arguments).status == 2
    assert list(folder.iterdir()) == []


def test_prune_leaves_no_trace_and_splits_no_eval(cli, store):
    old, new = time.time() - 40 * 86400, time.time()
    ages = [("live", old), ("live", new), ("mixed", old), ("mixed", new), ("past", old)]
    episodes = [
        Episode(
            f"e{n}", run_id, (Step("system", f"prompt-{n}"),), scores=(Score("s", True),), started_at=began
        )
        for n, (run_id, began) in enumerate(ages)
    ]
    store.write(runs=[Run("live", kind="live"), Run("mixed"), Run("past")], episodes=episodes)
    assert cli("prune", "--older-than", "30d", "--dry-run", "--json").json == {"episodes": 2, "runs": 1}
    assert b"prompt-0" in store.path.read_bytes()
    assert cli("prune", "--older-than", "30d", "--json").json == {"episodes": 2, "runs": 1}
    assert b"prompt-0" not in store.path.read_bytes()
    store.write(episodes=[Episode("after", "live")])
    assert store.episodes([e.id for e in episodes] + ["after"]) == [*episodes[1:4], Episode("after", "live")]
    assert store.query("SELECT count(*) AS n FROM scores") == [{"n": 3}]
    assert {path.name for path in store.folder.iterdir()} == {".gitignore", "spool", "traces.duckdb"}


def test_an_export_that_windows_saved_again_is_still_one(cli, store, folder, monkeypatch):
    store.write(runs=[Run("r", "mine")], episodes=[Episode("e", "r", output="Café")])
    cli("export", "all.jsonl")
    (folder / "there").mkdir()
    (folder / "there/all.jsonl").write_text(
        (folder / "all.jsonl").read_text("utf-8"), "utf-16", newline="\r\n"
    )
    monkeypatch.chdir(folder / "there")
    assert cli("import", "all.jsonl", "--json").json["by_run"] == [
        {"run_id": "r", "name": "mine", "episodes": 1}
    ]
