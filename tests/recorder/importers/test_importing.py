import gzip
import json
import shutil

import pytest

from ratchet import keys
from ratchet.config import Project
from ratchet.recorder.importers.importing import import_files
from ratchet.recorder.store.store import Store
from tests.recorder.importers.test_coding_agents import CLAUDE
from tests.recorder.otel.test_spans import NEW, span
from tests.recorder.reading import chat


def cases(*answers):
    return [chat("q", answer, case_id=number, passed=answer == "y") for number, answer in enumerate(answers)]


def added(store, *paths, name=None):
    return [(run.name, count) for run, count in import_files(store, paths, name).runs]


def test_a_file_is_stored_once_whatever_becomes_of_it(store, write, folder):
    records = [chat("same", case_id="c")] * 2 + [chat("other")]
    path = write("log.jsonl", records)
    (folder / "packed.json.gz").write_bytes(gzip.compress(json.dumps(records, sort_keys=True).encode()))
    assert added(store, path, folder / "packed.json.gz") == [("log", 3)]
    assert added(store, write("head.jsonl", records[:2])) == [("log", 0)]
    assert added(store, write("grown.jsonl", [*records, records[0]]), name="alias") == [("log", 1)]
    assert added(store, folder / "head.jsonl", name="excerpt") == [("excerpt", 2)]
    assert added(store, folder / "head.jsonl", name="excerpt") == [("excerpt", 0)]
    assert added(store, folder / "grown.jsonl") == [("log", 0)]
    episodes = store.run_episodes(store.run("alias").id)
    assert [(episode.case_id, episode.repeat) for episode in episodes] == [
        ("c", 0),
        ("c", 1),
        (None, 0),
        ("c", 2),
    ]


def test_systems_that_agree_on_some_cases_each_keep_all_of_theirs(store, write):
    base = write("base.jsonl", cases(*"yyn"))
    assert added(store, base, write("new.jsonl", cases(*"yyy"))) == [("base", 3), ("new", 3)]
    assert added(store, write("third.jsonl", cases(*"ynn")), base) == [("third", 3), ("base", 0)]
    assert store.run().name == "base"


def test_a_folder_of_one_systems_logs_is_one_run(store, write, folder):
    for name in ("a.json", "deep/b.jsonl", ".hidden/c.json", "notes.md"):
        write(f"logs/{name}", [chat(name)])
    assert added(store, folder / "logs") == [("logs", 2)]
    write("logs/0.json", [chat("later")])
    assert added(store, folder / "logs") == [("logs", 1)]
    assert len(store.runs()) == 1


def test_a_name_joins_files_but_not_the_systems_of_a_table(store, write):
    trials = [write(f"{n}.jsonl", cases(*answers)) for n, answers in enumerate(("yn", "nn"))]
    assert added(store, *trials, name="both") == [("both", 4)]
    assert added(store, write("t.csv", "case_id,system,passed\n1,a,1\n1,b,1\n"), name="x") == [
        ("a", 1),
        ("b", 1),
    ]


def test_a_trace_split_over_imports_is_one_episode(store, write):
    assert added(store, write("first.json", NEW[:1])) == [("first", 1)]
    assert added(store, write("rest.json", [*NEW, span(9, {"ratchet.passed": True})])) == [("first", 0)]
    (episode,) = store.run_episodes(store.run().id)
    assert (len(episode.steps), episode.outcome) == (4, "passed")


def test_a_corrected_file_adds_only_what_was_bad(cli, write):
    records = [chat("a"), chat("b", passed="perhaps"), chat("c")]
    first = cli("import", write("f.jsonl", records), "--json")
    assert (first.status, first.json["runs"], first.json["episodes"], first.json["skipped"]) == (0, 1, 2, 1)
    assert "f.jsonl, line 2: `passed` is 'perhaps'" in first.err
    records[1]["passed"] = True
    again = cli("import", write("f.jsonl", records), "--json").json
    assert (again["episodes"], again["already_stored"]) == (1, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no records"),
        ("[]", "no records"),
        ("hello", "neither JSON nor a table"),
        ('{"a": 1}', "its keys are a"),
    ],
)
def test_a_file_with_nothing_to_import(cli, write, folder, content, message):
    result = cli("import", write("f.json", content))
    assert result.status == 2
    assert message in result.err
    assert not (folder / ".ratchet").exists()


def test_a_missing_file_stops_the_import_before_it_starts(cli, write, store):
    assert cli("import", write("f.jsonl", [chat("a")]), "typo.jsonl").status == 2
    assert not store.exists()


def _stored(store):
    """Every row, but for the time at which it was written."""
    tables = ("steps", "tool_calls", "facts", "scores", "texts", "episodes")
    rows = {table: store.query(f"FROM data.{table} ORDER BY ALL") for table in tables}
    return rows | {"episodes": [row | {"stored_at": None} for row in rows["episodes"]]}


@pytest.fixture
def shared_out(monkeypatch):
    """Makes any import a large one, with a few records to a batch."""
    monkeypatch.setattr("ratchet.recorder.importers.importing._SHARED_BYTES", 0)
    monkeypatch.setattr("ratchet.recorder.importers.staging._READ_ALONE", 2)
    monkeypatch.setattr("ratchet.recorder.importers.helpers._BATCH_BYTES", 1000)


@pytest.mark.slow
def test_helpers_store_what_one_process_does(store, write, tmp_path_factory, monkeypatch, request):
    write("queue.py", "raise SystemExit('a module of the project must not shadow one of Python')")
    monkeypatch.setenv("DESK_PHRASE", "open sesame street")
    monkeypatch.setattr(keys, "named", {"DESK_PHRASE"})
    secret = chat("sk-" + "A1" * 20, "open sesame street", score=7, system="Be kind.")
    records = [*cases(*"yn" * 20), *[chat("again", case_id="c")] * 3, secret, {"messages": 3}, *CLAUDE]
    paths = [write("log.jsonl", records), write("spans.jsonl", NEW)]
    alone = Store(Project.load(tmp_path_factory.mktemp("alone"), required=False))
    expected = import_files(alone, paths)

    request.getfixturevalue("shared_out")
    with monkeypatch.context() as patch:  # so that only other processes can have done it
        patch.setattr("ratchet.recorder.importers.bulk.as_arrow", None)
        result = import_files(store, paths)
    assert (result.problems, result.notes) == (expected.problems, expected.notes)
    assert _stored(store) == _stored(alone)
    assert "sesame" not in str(_stored(store)) and "A1A1" not in str(_stored(store))


@pytest.mark.slow
def test_an_import_is_whole_if_its_helpers_die_or_a_row_does_not_fit(store, write, shared_out, monkeypatch):
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    assert added(store, write("log.jsonl", cases(*"yn" * 30))) == [("log", 60)]
    assert [episode.case_id for episode in store.run_episodes(store.run().id)] == list(map(str, range(60)))
    monkeypatch.setattr("ratchet.recorder.importers.bulk.as_arrow", lambda *_: float(10**400))
    assert added(store, write("more.jsonl", cases("a", "b", "c"))) == [("more", 3)]
    assert store.query("SELECT count(*) AS n FROM episodes") == [{"n": 63}]


def test_new_cases_under_a_name_in_use_join_its_run_and_another_go_does_not(store, write):
    added(store, write("mon.jsonl", cases(*"yn")), name="prod")
    added(store, write("tue.jsonl", [chat("later", case_id="t"), chat("no id")]), name="prod")
    (first,) = store.runs()
    assert len(list(store.run_episodes(first.id))) == 4
    result = import_files(store, [write("fixed.jsonl", cases("better", "best"))], "prod")
    assert result.notes == [f"The name prod now means the new run. The earlier one is {first.id}."]
    assert len(list(store.run_episodes(store.run("prod").id))) == 2
