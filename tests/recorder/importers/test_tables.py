"""Plain tables, outcomes that are kept elsewhere, and the user's own importer."""

import json

import openpyxl
import pandas as pd
import pytest

import ratchet
from tests.recorder.reading import chat, read_file

ROWS = [
    ["User message", "Bot response", "Label"],
    ["Hi, there", 'Hello\n{"again": 1}', "good"],
    ["Bye", "", "FAIL."],
]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_requests_responses_and_labels(tmp_path, suffix):
    path, frame = tmp_path / f"t.{suffix}", pd.DataFrame(ROWS[1:], columns=ROWS[0])
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in (["Monday's log"], *ROWS):
            book.active.append(row)
        book.save(path)
    elif suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, sep="\t" if suffix == "tsv" else ";")
    episodes, problems = read_file(path)
    assert problems == []
    assert [(e.input, e.output, e.outcome) for e in episodes] == [
        ("Hi, there", 'Hello\n{"again": 1}', "passed"),
        ("Bye", None, "failed"),
    ]


def test_ratings_are_no_verdict(write):
    episodes, notes = read_file(write("t.csv", "question,answer,label\na,b,1\nc,d,5\n"))
    assert [e.outcome for e in episodes] == ["unscored"] * 2
    assert len(notes) == 1 and "does not run from 0 to 1" in notes[0]


@pytest.fixture
def joined(tmp_path, write):
    traces = write("t.jsonl", "\n".join(json.dumps(chat("Hi", case_id=case)) for case in "aabc"))

    def join(table, name="o.csv"):
        result = ratchet.import_traces(traces, outcomes=write(name, table), folder=tmp_path)
        found = ratchet.Recorder(folder=tmp_path).frame(
            "SELECT outcome FROM episodes ORDER BY case_id, repeat"
        )
        return list(found.outcome), " ".join(result.problems)

    return join


def test_outcomes_are_joined_and_can_be_corrected(joined):
    outcomes, said = joined("Ticket;Resolved\na;yes\nb;no\nz;yes\n")
    assert outcomes == ["passed", "passed", "failed", "unscored"]
    assert "no outcome for 1 episode: c" in said and "1 row: z" in said and "one outcome of a" in said
    corrected = joined(",id,trial,reward\n0,a,0,1\n1,a,1,0.5\n2,b,0,1\n3,c,0,0\n")
    assert corrected == (["passed", "failed", "passed", "failed"], "")


def test_swe_bench_report(joined):
    report = {"resolved_ids": ["b"], "unresolved_ids": ["a"], "empty_patch_ids": ["c"]}
    assert joined(json.dumps(report), "report.json")[0] == ["failed", "failed", "passed", "failed"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,passed\na,maybe\n", "line 2: `passed` is 'maybe'"),
        ("id,passed\na,1\na,0\n", "line 3: a has two different outcomes"),
        ("id,colour\na,red\n", "a column called passed"),
    ],
)
def test_a_bad_table_stores_nothing(joined, tmp_path, table, message):
    with pytest.raises(ratchet.RatchetError, match=message):
        joined(table)
    assert not (tmp_path / ".ratchet").exists()


def test_the_users_own_importer(tmp_path, write):
    write("logs/monday.log", "Hi | Hello\nBye | Farewell\nbroken\n")
    write(
        "own_reader.py",
        "def read(path):\n"
        "    for line in path.read_text().splitlines():\n"
        "        request, response = line.split(' | ')\n"
        "        yield {'request': request, 'response': response}\n",
    )
    result = ratchet.import_traces(tmp_path / "logs", importer="own_reader.py:read", folder=tmp_path)
    assert (result.episodes, result.skipped) == (2, 1)
    assert "ValueError" in result.problems[0] and "own_reader.py, line 3" in result.problems[0]


@pytest.mark.parametrize(
    "header",
    ["Customer Query,Bot Reply", "query_text,response_text", "human,bot", "query,generated_response"],
)
def test_a_query_and_a_response_under_other_names(write, cli, store, header):
    write("log.csv", f"{header}\nWhere is it?,It left.\n")
    assert cli("import", "log.csv").status == 0
    assert store.query("SELECT input, output FROM episodes") == [
        {"input": "Where is it?", "output": "It left."}
    ]


@pytest.mark.parametrize(
    ("logged", "table"),
    [
        ("7", "ticket,passed\n7.0,1\n7.5,0\n"),
        ("7.0", "ticket,passed\n7,1\n70,0\n"),
        ("7", "```csv\r\nticket,passed\r\n7,1\r\n```\r\n"),
        ("7", '```json\n[{"ticket": 7.0, "passed": true}]\n```\n'),
        ("7", '```\n{"ticket": 7, "passed": true}\n```'),
    ],
)
def test_outcomes_from_pandas_or_from_a_chat(write, cli, store, logged, table):
    write("log.csv", f"id,question,answer\n{logged},Where is it?,It left.\n")
    write("review.txt", table)
    assert cli("import", "log.csv", "--outcomes", "review.txt").status == 0
    assert store.query("SELECT outcome FROM episodes") == [{"outcome": "passed"}]


@pytest.mark.parametrize(
    "rows",
    [
        ['q,a,$0.25,"1,200",03/04/2026 10:00', "q,a,1,1,03/14/2026"],
        ["q,a,0.25,1200 ms,04/03/2026 10:00", "q,a,1,1,", "q,a,1,1,14/03/2026"],
        ["q;a;0,25;1.200;04.03.2026 10:00"],
        ["q;a;0,25 $;1\xa0200;2026/03/04 10:00"],
        ["q\ta\t０．２５\t1200.000\t4 Mar 2026 10:00"],
        ["q,a,0.25,1200,46085.4166666667"],
    ],
)
def test_numbers_and_times_as_spreadsheets_write_them(write, rows):
    header = rows[0][1].join(["question", "answer", "cost", "latency_ms", "timestamp"])
    (episode, *_), problems = read_file(write("log.csv", "\n".join([header, *rows])))
    assert (episode.cost, episode.latency_ms, episode.started_at, problems) == (0.25, 1200, 1772618400, [])


def test_a_date_that_could_be_either_way_round_is_not_guessed(write):
    (episode,), (note,) = read_file(write("log.csv", "question,answer,timestamp\nq,a,03/04/2026"))
    assert episode.started_at is None and "'03/04/2026' has no one reading" in note
