import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.loaders import load_cases
from ratchet.records import ExpectedCall

CSV = 'id,input,expected,tags\n007,"Café, or tea?",007,"a, b"\n1.10,"Say ""no""\ntwice",no,\n'
ROWS = [
    {"id": "007", "input": "Café, or tea?", "expected": "007", "tags": ["a", "b"]},
    {"id": "1.10", "input": 'Say "no"\ntwice', "expected": "no"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
YAML = """\
- id: 007
  input: Café, or tea?
  expected: 007
  tags: [a, b]
- id: 1.10
  input: |-
    Say "no"
    twice
  expected: no
"""


@pytest.fixture
def load(folder):
    def load_file(name, content, variables=(), **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_cases(folder, SuiteConfig(cases=name, **settings), variables)

    return load_file


def plain(cases):
    return [{key: value for key, value in case.to_dict().items() if key != "split"} for case in cases]


def assert_clean(cases):
    assert json.loads(json.dumps(plain(cases))) == ROWS


@pytest.mark.parametrize(("name", "text"), [("a.csv", CSV), ("a.jsonl", JSONL), ("a.YML", YAML)])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-le"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("é", "e\u0301"),
        lambda text: text.rstrip(),
        lambda text: f"\n  \n{text}\n\n",
        lambda text: f"```text\n{text}```\n",
        lambda text: f"# exported today\n{text}",
    ],
)
def test_ways_of_saving_give_the_same_cases(load, name, text, save):
    cases, warnings = load(name, save(text))
    assert_clean(cases)
    assert warnings == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'ID;Input ;EXPECTED;Tags\n007;Café, or tea?;007;a, b\n;;;\n1.10;"Say ""no""\ntwice";no;\n'),
        (
            "a.tsv",
            'id\tinput\texpected\ttags\n007\tCafé, or tea?\t007\ta|b\n1.10\t"Say ""no""\ntwice"\tno\t\n',
        ),
        ("a.csv", f"sep=,\nQuestions,,,\n\n{CSV}"),
        ("a.csv", CSV.replace(',"', ', "')),
        ("a.csv", CSV.replace("\n1.10", "\n\ufeffid,input,expected,tags\n1.10")),
        ("a.csv", "," + CSV.replace("\n007", "\n0,007").replace("\n1.10", "\n1,1.10")),
        ("a.csv", CSV.replace("id,input,expected", "Case ID,Question,Expected Output")),
        ("a.csv", CSV.replace("007", '="007"')),
        ("a.txt", JSONL),
        ("a.json", JSONL),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"cases": ROWS})),
        ("a.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("a.yaml", f"---\ncases:\n{YAML}"),
        ("a.yaml", json.dumps(ROWS)),
    ],
)
def test_layouts_give_the_same_cases(load, name, text):
    cases, warnings = load(name, text)
    assert_clean(cases)
    assert warnings == []


@pytest.mark.parametrize(("word", "encoding"), [("Łódź", "cp1250"), ("Café", "mac_roman")])
def test_text_that_passes_for_windows_1252_is_shown_as_it_was_read(load, word, encoding):
    data = f"input\n{word}\n".encode(encoding)
    (case,), (warning,) = load("a.csv", data)
    assert case.input in warning and "`encoding`" in warning
    assert load("a.csv", data, encoding=encoding)[0][0].input == word


def test_a_file_in_two_encodings_is_refused_where_they_meet(load):
    with pytest.raises(RatchetError, match="line 3 is not UTF-8"):
        load("a.csv", "input\nCafé\n".encode() + "Thé\n".encode("cp1252"))


def test_windows_1252_is_read_with_a_warning(load):
    cases, (warning,) = load("a.csv", CSV.encode("cp1252"))
    assert_clean(cases)
    assert "Windows-1252" in warning and "Café" in warning


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Привет", "cp1251"),
        ("你好吗", "gbk"),
        ("こんにちは", "shift_jis"),
    ],
)
def test_other_encodings_are_never_guessed(load, word, encoding):
    data = f"input\n{word}\n".encode(encoding)
    with pytest.raises(RatchetError, match=r"a.csv, line 2 is not UTF-8.*`encoding`"):
        load("a.csv", data)
    assert load("a.csv", data, encoding=encoding)[0][0].input == word


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "input,expected\nHi, there,ok\n", "row 2 has 3 cells but the header has 2"),
        ("a.csv", "input,expected,tags\nA,b,\nHi, there,ok,\n", "row 3 has 4 cells"),
        ("a.csv", 'input,expected\n"a\nb",c\nHi\n', r"row 3 \(line 4\) has 1 cell"),
        ("a.csv", 'input,expected\n"Hi,ok\nBye,ok\n', "row 2 has a quote that is not closed"),
        ("a.csv", "input,expected\n,ok\n", "row 2: `input` is empty"),
        ("a.csv", "input,expected\nHi,#REF!\n", "row 2: expected holds the spreadsheet error"),
        ("a.csv", "input,input\na,b\n", "row 1: two columns"),
        ("a.csv", "input,Input\na,b\n", "both 'input' and 'Input'"),
        ("a.csv", "prompt,question\na,b\n", "both 'prompt' and 'question'"),
        ("a.csv", "Frage;Antwort\na;b\n", "row 1: no column is called `input` .found: Frage, Antwort"),
        ("a.csv", "input,expected_calls\nHi,[{'name': 'a'}]\n", "row 2: `expected_calls` is not valid JSON"),
        ("a.csv", "input,must_pass\nHi,maybe\n", "row 2: `must_pass` should be true or false"),
        ("a.csv", "input\n", "has no cases"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as xlsx or CSV"),
        ("a.xlsx", b"PK\x03\x04 cut short", "not a readable xlsx"),
        ("a.jsonl", '{"input": "a"}\n{"input": "b"\n{"input": "c"}\n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"input": "a"}\n{"input": "b",\n{"input": "c"}\n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"input": "a"}\n{"input": "b"\n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"input": "a", "tags": [\n{"input": "b"}\n{"input": "c"}', "line 1 is not valid JSON"),
        ("a.jsonl", '\n{"input": "a", "input": "b"}', "line 2: the key 'input' appears twice"),
        ("a.jsonl", '{"input": "a", "expected": NaN}', "line 1 holds NaN"),
        ("a.jsonl", '{"input": "\\ud83d"}', "line 1 has half of a"),
        ("a.jsonl", '"Hi"', "line 1: a case is an object"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", [{"input": "a"}, {"expected": "b"}], "line 2: the case has no `input`"),
        ("a.jsonl", [{"input": "a", "expcted": "b"}], "line 1: 'expcted' is not a field.*`expected`"),
        ("a.jsonl", [{"input": "a", "split": "holdot"}], "line 1: `split` should be train"),
        ("a.jsonl", [{"input": "a", "expected_calls": [{"name": "f", "args": {}}]}], "unknown key 'args'"),
        ("a.jsonl", [{"input": "a", "expected": {"$any": "b"}}], r"\$any"),
        (
            "a.jsonl",
            [{"input": [{"role": "user", "content": [{"type": "image_url"}]}]}],
            "an image with no address",
        ),
        ("a.jsonl", [{"id": 1, "input": "a"}, {"id": "1", "input": "b"}], "line 2: duplicate id '1'.*line 1"),
        ("a.jsonl", [{"messages": [{"role": "assistant", "content": "Hi"}]}], "Move it to `expected`"),
        (
            "a.jsonl",
            [{"input": "a", "tools": [{"name": "f", "parameters": {"type": "dict"}}]}],
            "JSON Schema",
        ),
        ("a.jsonl", [{"inputs": "a"}, {"name": "b"}], "line 2: `input` is empty"),
        ("a.yaml", '- input: "\\U99999999"', "is not valid YAML"),
        ("a.json", '[{"input": "a"},\n{"input": []}]', "case 2: `input` is empty"),
        ("a.yaml", "- input: a\n  expected: b\n  input: c\n", "line 3: the key 'input' appears twice"),
        ("a.yaml", "- input: Note: this\n", "line 1: mapping values"),
        ("a.yaml", "- input: {{name}}\n", "line 1: put quotes"),
        ("a.yaml", "- input: !include a.txt\n", "line 1: the tag !include"),
        ("a.yaml", "- input: a\n- input: \x00\n", "line 2 is not valid YAML"),
        ("a.yaml", "- &a {input: *a}\n", "refers to itself"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_place_and_the_cause(load, name, content, message):
    with pytest.raises(RatchetError, match=message) as error:
        load(name, content)
    assert name in str(error.value)


def test_yaml_aliases_cannot_blow_up(load):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))
    with pytest.raises(RatchetError, match="aliases expand"):
        load("a.yaml", f"a0: &a0 []\n{levels}cases: []\n")


def test_yaml_keeps_spellings_and_merges(load):
    text = """
base: &base {tags: [x]}
cases:
- <<: *base
  input: 12:30
  expected: 1.10
  expected_calls: [{name: f, arguments: {zip: 00123, n: 1.50, day: 2024-01-02, on: true, s: "5", big: 1_000}}]
"""
    (case,), _ = load("a.yaml", text)
    assert (case.input, case.expected, case.tags) == ("12:30", "1.10", ("x",))
    arguments = {"zip": "00123", "n": 1.5, "day": "2024-01-02", "on": True, "s": "5", "big": "1_000"}
    assert case.expected_calls == (ExpectedCall("f", arguments),)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "- input: Where is order #12?\n", "line 1: YAML drops the text from #"),
        ("a.yaml", "- input: Which colour?\n  expected: #fff\n", "line 2: YAML drops the text from #"),
        ("a.csv", "input,Antwort\na,b\n", "'Antwort' is not a field"),
        ("a.csv", "a,1\ninput,expected\nb,2\n", "row 2 is the header; 1 row above"),
        ("a.csv", "input,expected\na,1\nTotal,1\n", "row 3 looks like a row of totals"),
        ("a.csv", "input,expected\nPhone?,4.47912E+11\n", "row 2: 4.47912E+11 may be a long number"),
        ("a.csv", "input,user\nHi,bob\n", "simulated user"),
        ("a.csv", "input,tags\na,Billing\nb,billing\n", "row 3: the tags 'billing' and 'Billing'"),
        ("a.csv", "input,expected\nHi you,a\nhi  YOU,b\n", "row 3 contradicts a.csv, row 2"),
        ("a.csv", "input,expected\nHi,a\nHi,a\n", "row 3 is a duplicate of a.csv, row 2"),
        ("a.csv", "input,expected\nHi,\nHi,a\nHi,b\n", "row 4 contradicts a.csv, row 3"),
    ],
)
def test_doubts_are_reported(load, name, content, message):
    cases, (warning,) = load(name, content)
    assert message in warning
    assert len({case.id for case in cases}) == len(cases)


def test_the_same_input_in_another_state_is_no_contradiction(load):
    rows = [{"input": "How many?", "state": {"n": n}, "expected": n} for n in (0, 1)]
    cases, warnings = load("a.jsonl", rows)
    assert ([case.expected for case in cases], warnings) == ([0, 1], [])


def test_column_mapping(load):
    text = "Frage;Antwort;state;Stadt\nWo?;Hier;NRW;Köln\n"
    columns = {"input": "frage", "expected": "Antwort", "state": None}
    (case,), warnings = load("a.csv", text, ["stadt"], columns=columns)
    assert (case.input, case.expected, case.state, case.vars) == ("Wo?", "Hier", {}, {"stadt": "Köln"})
    assert warnings == []
    (case,), _ = load("a.csv", text, columns=columns | {"input": "{{Stadt}}: {{Frage}}"})
    assert case.input == "Köln: Wo?"
    with pytest.raises(RatchetError, match="has no column 'Answer'"):
        load("a.csv", text, columns=columns | {"expected": "Answer"})
    with pytest.raises(RatchetError, match="'Frage', which is not a field"):
        load("a.csv", text, columns={"Frage": "input"})


def test_every_field_survives_a_round_trip_and_a_cell(load):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    row = {
        "input": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": "ok", "tool_call_id": "1"},
            {"role": "user", "content": "And?"},
        ],
        "expected": {"$any": ["a", "b"]},
        "expected_calls": [],
        "vars": {"n": 1},
        "must_pass": True,
        "turns": ["Yes"],
        "user": "You want a refund.",
        "tools": [{"name": "f", "parameters": {"type": "object"}, "mutates": False}],
        "tool_results": [{"name": "f", "result": {"a": 1}, "error": True}],
        "state": {"a": [1]},
        "expected_state": {},
        "scorers": [{"regex": "a"}],
    }
    (case,), _ = load("a.jsonl", [row])
    assert (case.text, case.expected_calls, case.expected_state) == ("Hi\nAnd?", (), {})
    assert case.input[1].calls[0].arguments == {"a": 1} and all(step.given for step in case.input)
    assert load("a.jsonl", [case.to_dict()])[0] == [case]
    cells = [(v if isinstance(v, str) else json.dumps(v)).replace('"', '""') for v in row.values()]
    (from_cells,), _ = load("a.csv", ",".join(row) + '\n"' + '","'.join(cells) + '"\n')
    assert replace(from_cells, place=case.place) == case


def test_an_id_follows_the_task_and_a_hash_the_expectations_too(load):
    (one, _), _ = load("a.jsonl", [{"input": "One", "expected": "1"}, {"input": "Two"}])
    (_, moved), _ = load("a.jsonl", [{"input": "New"}, {"input": "One", "expected": "1", "tags": "x"}])
    (edited,), _ = load("a.jsonl", [{"input": "One", "expected": "2"}])
    assert one.id == moved.id == edited.id
    assert one.hash == moved.hash != edited.hash


def test_check_and_list(cli, write):
    write("ratchet.yaml", "agent: {tools: [tools.py]}\nsuites: {main: {cases: a.jsonl, loose: true}}")
    write("tools.py", "import ratchet\n@ratchet.tool\ndef order(count: int): ...")
    calls = [{"name": "order", "arguments": {"count": "2"}}, {"name": "orders"}]
    write(
        "a.jsonl",
        [{"input": "a", "expected_calls": calls, "split": "train"}, {"input": "b", "split": "test"}],
    )
    found = cli("cases", "check", "--json").json
    assert found["splits"] == {"train": 1, "validation": 0, "holdout": 1}
    assert (found["scorers"], found["unscored"]) == ({"calls": 1}, 1)
    assert "line 1: order would refuse" in found["warnings"][0]
    assert "Did you mean order?" in found["warnings"][1]
    (listed,) = cli("cases", "list", "a.jsonl", "--split", "train", "--json").json
    assert listed["expected_calls"][0]["loose"]
    assert "Cannot read b.csv" in cli("cases", "list", "b.csv").err
    assert "Name one of: main" in cli("cases", "list", "other").err
