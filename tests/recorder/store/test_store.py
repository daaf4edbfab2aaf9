import itertools
import logging
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import numpy as np
import pytest
from msgspec.structs import replace

from ratchet.errors import RatchetError
from ratchet.recorder.store import flushing, rows, schema, tables
from ratchet.recorder.store import store as store_module
from ratchet.recorder.store.database import StoreBusy
from ratchet.records import Episode, ExpectedCall, Run, Score, Step, ToolCall, ToolSchema

TEXTS = ["", "plain", "é😀\u2028", "nul\0", "'; DROP TABLE x; --", '{"a": 1}', "null", "NULL", "x" * 70_000]
VALUES = [*TEXTS[:6], 0, -1, 2**63, 2**70, 0.1, 1e300, True, [1, None], {"a": {"": []}}]
STOPS = [None, "answered", "max_steps", "crashed", "provider_error"]


def random_score(rng):
    pick = rng.choice
    source = pick(["scorer", "scorer", "label", "feedback"])
    return Score(
        pick("ab"),
        pick([True, False, None]),
        pick([None, 0.0, 0.25, 1.0]),
        "",
        rng.random() < 0.1,
        source,
        pick([0.0, 1.0]),
    )


def random_episode(rng, number):
    pick = rng.choice

    def maybe(value):
        return pick([None, value])

    def members():
        return {pick(TEXTS[:6]): pick(VALUES) for _ in range(rng.randrange(3))}

    def step(index):
        kind = pick(["system", "user", "assistant", "tool", "event"])
        made = rng.randrange(3) if kind == "assistant" else 0
        return Step(
            kind,
            pick(TEXTS[:-1]) if rng.random() < 0.99 else TEXTS[-1],
            tuple(ToolCall(pick("fg"), maybe(members()), pick(["", "1"]), maybe("{")) for _ in range(made)),
            name=maybe("f"),
            call_id=maybe("1"),
            error=maybe("tool_error"),
            parent=maybe(0) if index else None,
            given=rng.random() < 0.1,
            started_at=maybe(rng.random() * 2e9),
            latency_ms=maybe(rng.random()),
            retries=rng.randrange(2),
            input_tokens=maybe(rng.randrange(2**40)),
            cost=maybe(rng.random()),
            source_index=maybe(index),
            data=members(),
        )

    return Episode(
        f"{pick(TEXTS[:7])}{number}",
        "run",
        tuple(step(index) for index in range(rng.randrange(8))),
        stop=pick(STOPS),
        output=maybe(pick(TEXTS[:-1])),
        scores=tuple(random_score(rng) for _ in range(rng.randrange(4))),
        tools=pick([(), (ToolSchema("f", "d", members(), maybe(True)),)]),
        case_id=maybe("007"),
        tags=tuple(rng.sample(TEXTS[:-1], rng.randrange(3))),
        expected=maybe(pick(VALUES)),
        expected_calls=pick([None, (), (ExpectedCall("f", maybe(members()), True),)]),
        meta=members(),
    )


@pytest.mark.parametrize("arrow_rows", [1, 10**9], ids=["arrow", "json"])
def test_episodes_come_back_as_written_and_the_view_agrees(store, monkeypatch, arrow_rows):
    monkeypatch.setattr(tables, "_ARROW_ROWS", arrow_rows)
    rng = random.Random(arrow_rows)
    episodes = [random_episode(rng, number) for number in range(400)]
    ids = [episode.id for episode in episodes]
    store.write(episodes=episodes)
    assert store.episodes(ids) == [episode.totalled() for episode in episodes]
    store.write(scores=[(rng.choice(ids), random_score(rng)) for _ in range(300)])
    view = {
        row["id"]: (row["outcome"], row["score"])
        for row in store.query("SELECT id, outcome, score FROM episodes")
    }
    assert view == {e.id: (e.outcome, pytest.approx(e.score)) for e in store.episodes(ids)}
    assert len({outcome for outcome, _ in view.values()}) == 4


def ids_in(store):
    return [row["id"] for row in store.query("SELECT id FROM episodes ORDER BY id")]


def test_awkward_values_are_cleaned(store):
    arguments = {"text": "\ud800", "nan": float("nan"), "numpy": np.int64(3), "keys": {(1, 2): 3}}
    step = Step("assistant", "\udc00", (ToolCall("f", arguments),), input_tokens=2**70, cost=float("inf"))
    store.write(
        episodes=[Episode("a", steps=(step,), repeat=2**70, scores=(Score("s", True, float("nan")),))]
    )
    back = store.episode("a")
    assert back.steps[0].calls[0].arguments == {
        "text": "\ufffd",
        "nan": None,
        "numpy": 3,
        "keys": {"(1, 2)": 3},
    }
    assert (back.steps[0].input_tokens, back.steps[0].cost, back.score) == (None, None, 1)
    assert store.query("SELECT arguments->>'numpy' AS n FROM tool_calls") == [{"n": "3"}]


def test_a_record_of_the_wrong_type_is_refused_before_it_is_acknowledged(store):
    with pytest.raises(RatchetError, match=r"steps\[0\].content"):
        store.write(episodes=[Episode("a", steps=(Step("user", None),))])
    assert not store.exists()


def test_a_revision_replaces_its_own_scores_and_keeps_later_ones(store):
    label, twin = Score("label", True, source="label", at=5.0), Score("z", True)
    store.write(
        episodes=[Episode("a", steps=(Step("user", "old"),), scores=(Score("s", False),))],
        scores=[("a", label)],
    )
    store.flush()
    new = Episode("a", steps=(Step("user", "new"),), scores=(twin, twin, Score("b", False)), revision=1)
    store.write(episodes=[new, Episode("a")], scores=[("a", label)])
    assert store.episode("a") == replace(new, scores=(*new.scores, label))


def test_flushing_the_same_spool_twice_changes_nothing(store):
    store.write(
        episodes=[Episode("a", "r", (Step("user", "x"),))], runs=[Run("r")], scores=[("a", Score("s", True))]
    )
    store.note_start("a", "r")
    store.note_start("died", "r")
    saved = {path: path.read_bytes() for path in (store.folder / "spool").iterdir()}
    store.flush()
    for path, data in saved.items():
        path.write_bytes(data)
    counts = ", ".join(f"(SELECT count(*) FROM {view}) AS {view}" for view in ("runs", "steps", "scores"))
    assert store.query(f"SELECT {counts}, id FROM unfinished") == [
        {"runs": 1, "steps": 1, "scores": 1, "id": "died"}
    ]


def test_damaged_and_unstorable_writes_are_set_aside(store, monkeypatch, caplog):
    spool = store.folder / "spool"
    store.write(episodes=[Episode("flipped", output="yes")])
    (path,) = spool.iterdir()
    path.write_bytes(path.read_bytes().replace(b"yes", b"yet"))
    store.write(episodes=[Episode("a"), Episode("poison"), Episode("b")])
    for name, age in (("old.partial", 7200), ("fresh.partial", 0)):
        (spool / name).write_text("{")
        os.utime(spool / name, (time.time() - age,) * 2)
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setattr(rows, "facts", lambda episode, calls: [1 / 0] if episode.id == "poison" else [])
        assert ids_in(store) == ["a", "b"]
    assert "2 writes could not be stored" in caplog.text
    assert [path.name for path in spool.iterdir()] == ["fresh.partial"]
    for path in (store.folder / "rejected").iterdir():
        path.rename(spool / path.name)
    assert ids_in(store) == ["a", "b", "poison"]


def test_reading_migrates_and_recomputes_facts(store, monkeypatch):
    store.write(episodes=[Episode("a", steps=(Step("assistant", "x"),))])
    facts = store.query("FROM data.facts")
    with duckdb.connect(store.path) as connection:
        connection.execute("UPDATE data.facts SET kind = 'stale'")
    monkeypatch.setattr(flushing, "FACTS_VERSION", -1)
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "CREATE VIEW added AS SELECT 1 AS one"))
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    assert store.query("FROM added") == [{"one": 1}]
    assert store.query("FROM data.facts") == facts != []
    monkeypatch.setattr(schema, "VERSION", schema.VERSION - 1)
    with pytest.raises(RatchetError, match="Upgrade"):
        store.runs()


def test_reading_an_empty_folder_leaves_it_empty(store, folder):
    assert store.runs() == []
    assert store.flush()
    assert list(folder.iterdir()) == []


def test_a_read_only_store_is_read_whole_and_left_alone(store, monkeypatch):
    store.write(episodes=[Episode("a")])
    store.flush()
    store.write(episodes=[Episode("b")])
    before = {path: path.stat().st_mtime_ns for path in store.folder.rglob("*")}
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions do not bind root
    assert ids_in(store) == ["a", "b"]
    assert {path: path.stat().st_mtime_ns for path in store.folder.rglob("*")} == before


def test_a_damaged_file_is_named(store):
    store.write(episodes=[Episode("a")])
    store.path.write_bytes(b"not a database" * 1000)
    with pytest.raises(RatchetError, match=r"Cannot open .*traces\.duckdb"):
        store.runs()


@contextmanager
def outside(store, read_only):
    program = (
        "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=bool(sys.argv[2])); print(); input()"
    )
    arguments = [sys.executable, "-uc", program, str(store.path), "1" if read_only else ""]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.communicate(b"\n")


@pytest.mark.slow
def test_outside_connections(store, monkeypatch, cli, write):
    monkeypatch.setattr(store_module, "WAIT_SECONDS", 0.1)
    monkeypatch.setattr(store_module, "FLUSH_WAIT_SECONDS", 0.1)
    store.write(episodes=[Episode("a")])
    store.flush()
    with outside(store, read_only=True):
        store.write(episodes=[Episode("b")])
        assert not store.flush()
        assert ids_in(store) == ["a", "b"]
    with outside(store, read_only=False) as process:
        imported = cli("import", write("t.csv", "case_id,system,passed\n1,s,1\n"), "--json")
        assert (imported.status, imported.json["episodes"]) == (0, 1)
        with pytest.raises(StoreBusy, match=f"PID {process.pid}"):
            store.runs()
    assert len(ids_in(store)) == 3


@pytest.mark.slow
def test_threads_see_their_own_writes(store):
    def work(name):
        for number in range(3):
            store.write(episodes=[Episode(f"{name}{number}")])
            with store.read():
                assert f"{name}{number}" in ids_in(store)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    assert len(ids_in(store)) == 12


@pytest.mark.slow
def test_overlapping_readers_cannot_keep_a_flush_out(store):
    store.write(episodes=[Episode("a")])
    store.flush()
    done, reads = threading.Event(), itertools.count()

    def read():
        while not done.is_set():
            with store.read():
                next(reads)
                time.sleep(0.05)

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(4)]
        try:
            while next(reads) < 20:
                time.sleep(0.05)
            with store.change(wait=30) as connection:
                assert connection.execute("SELECT count(*) FROM episodes").fetchall() == [(1,)]
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None] * 4


def test_text_is_compressed_with_zstd(store):
    store.write(episodes=[Episode(steps=(Step("user", f"question {n} " * 20),)) for n in range(300)])
    used = "SELECT compression FROM pragma_storage_info('data.steps') WHERE column_name = 'content'"
    assert {"compression": "ZSTD"} in store.query(used)


def test_the_latest_run_passes_over_empty_ones(store):
    runs = [
        Run("full", created_at=1),
        Run("search", kind="optimize", created_at=2),
        Run("empty", created_at=3),
    ]
    store.write(runs=runs, episodes=[Episode(run_id="full"), Episode(run_id="search")])
    assert [store.run(reference).id for reference in (None, "emp")] == ["full", "empty"]


def test_a_transaction_does_not_hold_the_arrow_tables_that_it_added():
    import duckdb
    import pyarrow as pa

    from ratchet.recorder.store.tables import INSERT, add_arrow

    connection = duckdb.connect()
    connection.execute("CREATE SCHEMA data; CREATE TABLE data.texts (text VARCHAR); BEGIN")
    before = pa.total_allocated_bytes()
    add_arrow(connection, "texts", pa.table({"text": ["x" * 1000] * 5000}), INSERT)
    assert pa.total_allocated_bytes() - before < 1_000_000
    assert connection.sql("SELECT count(*) FROM data.texts").fetchall() == [(5000,)]
