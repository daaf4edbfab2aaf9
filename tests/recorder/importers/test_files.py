import gzip
import json
import struct
import zlib

import pyarrow as pa
import pytest

from ratchet.recorder.importers import files, json_records
from tests.recorder.reading import chat, read_file

RECORDS = [chat(f"café {n}", passed=n % 2 == 0, latency_ms=12345.678) for n in range(40)]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
LAYOUTS = {
    "lines": LINES.encode(),
    "windows": b"\xef\xbb\xbf" + LINES.replace("\n", "\r\n\r\n").encode(),
    "utf-16": LINES.encode("utf-16"),
    "cp1252": LINES.encode("cp1252"),
    "gzip": gzip.compress(LINES.encode()),
    "list": json.dumps(RECORDS).encode(),
    "indented": json.dumps(RECORDS, indent=2).encode(),
    "concatenated": "".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "last commas": json.dumps(RECORDS, indent=2).replace("}\n", "},\n").encode(),
    "commented": f"// exported today\n{json.dumps(RECORDS, indent=1)}".encode(),
    "joined": "".join(f"\ufeff{line}" for line in LINES.splitlines(keepends=True)).encode(),
    "wrapped": json.dumps({"count": 123456789, "data": RECORDS, "after": 1}).encode(),
}


@pytest.mark.parametrize("chunk", [20, 37, 1 << 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_read_alike_through_any_window(tmp_path, monkeypatch, layout, chunk):
    monkeypatch.setattr(files, "BLOCK", chunk)
    monkeypatch.setattr(json_records, "SMALL", chunk)
    (tmp_path / "f").write_bytes(LAYOUTS[layout])
    episodes, problems = read_file(tmp_path / "f")
    assert ["Windows-1252" in problem for problem in problems] == [True] * (layout == "cp1252")
    assert [(e.input, e.latency_ms) for e in episodes] == [(f"café {n}", 12345.678) for n in range(40)]


@pytest.mark.parametrize("layout", ["lines", "csv"])
def test_a_record_in_another_encoding_is_named_and_the_rest_read_rightly(tmp_path, layout):
    def line(text):
        return json.dumps(chat(text), ensure_ascii=False) if layout == "lines" else f"{text},ok"

    saved = [("café", "utf-8"), ("Привет", "cp1251"), ("déjà vu", "cp1252"), ("naïve", "utf-8")]
    header = b"question,answer" if layout == "csv" else b""
    (tmp_path / "f").write_bytes(b"\n".join([header, *(line(text).encode(code) for text, code in saved)]))
    episodes, problems = read_file(tmp_path / "f")
    assert [episode.input for episode in episodes] == ["café", "naïve"]
    assert [problem.partition("/f, ")[2][:23] for problem in problems] == [
        f"line {number}: it is not UTF-8" for number in (3, 4)
    ]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("listed", [False, True])
def test_what_python_and_javascript_write_beyond_json(write, indent, listed):
    said = 'x: NaN, [1,] \\ud83d "Infinity" 😀'
    record = chat(said, "half \ud83d and \ude00", cost=float("nan"), expected=[2**70, 0.1, float("-inf")])
    (episode,), problems = read_file(write("f", json.dumps([record] if listed else record, indent=indent)))
    assert (episode.input, episode.output, episode.cost) == (said, "half \ufffd and \ufffd", None)
    assert (episode.expected, problems) == ([2**70, 0.1, None], [])


@pytest.mark.parametrize("number", ["9" * 5000, "-1e" + "9" * 30, "1.5E-" + "9" * 30])
def test_a_number_that_nothing_can_hold_is_unknown(write, number):
    written = json.dumps([chat(number, cost=0)]).replace('"cost": 0', f'"cost": {number}')
    (episode,), problems = read_file(write("f.json", written))
    assert (episode.input, episode.cost, problems) == (number, None, [])


def test_what_explains_the_records_may_come_after_them(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 32)
    monkeypatch.setattr(json_records, "SMALL", 64)
    runs = [chat("Hi", task_id=str(n), termination_reason="user_stop") for n in range(3)]
    document = {"simulations": runs, "info": {"agent_info": {"llm": "m"}}}
    episodes, problems = read_file(write("f.json", json.dumps(document, indent=1)))
    assert ([episode.model for episode in episodes], problems) == (["m"] * 3, [])


def test_bad_lines_are_named_and_the_rest_kept(write):
    good = json.dumps(chat("ok"))
    deep = json.dumps(chat("deep", expected=0)).replace("0", "[" * 200 + "]" * 200)
    lines = [
        "[INFO] up",
        good,
        '{"messages": [',
        good,
        '{"messages": 3}',
        '{"a": 1}',
        "[" * 9999,
        deep,
        "7",
        good,
    ]
    episodes, problems = read_file(write("f.jsonl", "\n".join([*lines, good[:25]])))
    assert len(episodes) == 3
    assert [problem.partition("f.jsonl, ")[2][:41] for problem in problems] == [
        "line 1: it is not valid JSON (invalid cha",
        "line 3: it is not valid JSON (after array",
        "line 5: `messages` should be a list of ob",
        "line 6: it is in no format that Ratchet i",
        "line 7: it is nested more than 100 levels",
        "line 8: it is nested more than 100 levels",
        "line 9: it is in no format that Ratchet i",
        "line 11: it is not valid JSON (the file e",
    ]


def test_a_broken_record_in_an_indented_list_is_skipped(write):
    episodes, problems = read_file(
        write("f.json", json.dumps(RECORDS, indent=2).replace('"caf\\u00e9 1"', "?"))
    )
    assert len(episodes) == 39
    assert "record 2 (line 16): it is not valid JSON" in problems[0]


@pytest.mark.parametrize("layout", ["list", "indented", "gzip", "wrapped"])
def test_a_cut_file_keeps_its_start_and_says_so(tmp_path, layout):
    (tmp_path / "f").write_bytes(LAYOUTS[layout][: len(LAYOUTS[layout]) * 4 // 5])
    episodes, problems = read_file(tmp_path / "f")
    assert 0 < len(episodes) < 40
    assert len(problems) == (2 if layout == "gzip" else 1)


def test_a_record_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 256)
    monkeypatch.setattr(json_records, "SMALL", 256)
    monkeypatch.setattr(json_records, "MAX_RECORD", 4096)
    episodes, problems = read_file(write("f.jsonl", [chat("a"), chat("x" * 9000), chat("b")]))
    assert [episode.input for episode in episodes] == ["a", "b"]
    assert "line 2: it is larger than" in problems[0]


def test_an_eval_log_compressed_with_zstd(tmp_path):
    sample = chat("Hi", id=1, epoch=1, target="ok", scores={"s": {"value": "C"}})
    body, listing = b"", b""
    for name, member in ((b"header.json", {"eval": {}}), (b"samples/1_epoch_1.json", sample)):
        data = json.dumps(member).encode()
        packed = pa.compress(data, "zstd", asbytes=True)
        shared = struct.pack(
            "<5H3I2H", 20, 0, 93, 0, 0, zlib.crc32(data), len(packed), len(data), len(name), 0
        )
        listing += b"PK\1\2\x14\0" + shared + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + name
        body += b"PK\3\4" + shared + name + packed
    end = b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 2, 2, len(listing), len(body), 0)
    (tmp_path / "log.eval").write_bytes(body + listing + end)
    episodes, problems = read_file(tmp_path / "log.eval")
    assert ([(episode.input, episode.outcome) for episode in episodes], problems) == ([("Hi", "passed")], [])
