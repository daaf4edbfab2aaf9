"""Parquet, multiple choice, Ragas, promptfoo's configuration, tables with no header, and images."""

import base64
import json

import openpyxl
import pandas as pd
import pytest

import ratchet
from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.loaders import load_cases
from ratchet.evalsets.suite import open_suite
from ratchet.llm.request import Request
from ratchet.llm.wire import responses_api
from ratchet.records import ExpectedCall
from tests.support.server import reply


@pytest.fixture
def load(folder, write):
    def load_file(name, content=None, variables=(), **settings):
        if content is not None:
            write(name, content)
        return load_cases(folder, SuiteConfig(cases=name, **settings), variables)

    return load_file


def test_parquet_gives_the_cases_that_json_does(load):
    rows = [
        {"input": "A", "expected": "007", "expected_calls": [{"name": "f", "arguments": {"a": 1}}]},
        {"input": "B", "expected_calls": [{"name": "g", "arguments": {"b": "x"}}], "tags": ["t"]},
    ]
    pd.DataFrame(rows).to_parquet("a.parquet")
    cases, warnings = load("a.parquet")
    assert [case.hash for case in cases] == [case.hash for case in load("a.jsonl", rows)[0]]
    assert (cases[1].expected_calls, warnings) == ((ExpectedCall("g", {"b": "x"}),), [])
    with pytest.raises(RatchetError, match=r"b\.parquet: it is not a readable Parquet file"):
        load("b.parquet", "PAR1 cut short")


OPTIONS = ["Oslo", "Rome, Italy", "Bern"]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        (
            "a.jsonl",
            [{"question": q, "choices": OPTIONS, "answer": n} for q, n in (("Q", 1.0), ("R", 0.0))],
            {},
        ),
        ("a.jsonl", [{"question": q, "options": OPTIONS, "answer": n} for q, n in (("Q", 2), ("R", 3))], {}),
        (
            "a.jsonl",
            [{"question": "Q", "choices": {"text": OPTIONS, "label": ["1", "2", "3"]}, "answerKey": "2"}],
            {},
        ),
        ("a.jsonl", [{"input": "Q", "choices": ["A) Oslo", "B) Rome, Italy", "C) Bern"], "answer": "B"}], {}),
        ("a.csv", "question,choices,answer\nQ,\"['Oslo' 'Rome, Italy' 'Bern']\",B\n", {}),
        ("a.csv", "Question;A;B;C;D;Answer\nQ;Oslo;Rome, Italy;Bern;;B\n", {}),
        (
            "a.csv",
            'Q,Oslo,"Rome, Italy",Bern,B\n',
            {"columns": {"input": 1, "choices": [2, 3, 4], "expected": 5}},
        ),
    ],
)
def test_multiple_choice(load, name, content, settings):
    (case, *_), warnings = load(name, content, **settings)
    assert (case.input, case.expected) == ("Q\n\nA. Oslo\nB. Rome, Italy\nC. Bern", "B")
    assert (case.choices, warnings) == (tuple(OPTIONS), [])
    assert load("again.jsonl", [case.to_dict()])[0][0].hash == case.hash


@pytest.mark.parametrize(("first", "letter"), [(0, "B"), (1, "A")])
def test_a_file_that_numbers_its_options_says_where_positions_start(load, first, letter):
    numbered = [f"{number}) {option}" for number, option in enumerate(OPTIONS, first)]
    (case,), warnings = load("a.jsonl", [{"input": "Q", "choices": numbered, "answer": 1}])
    assert (case.expected, warnings) == (letter, [])
    columns = {f"option{number}": option for number, option in enumerate(OPTIONS, first)}
    (case,), warnings = load(
        "a.csv", [{"input": "Q", "answer": 1} | columns], columns={"choices": [*columns]}
    )
    assert (case.expected, warnings) == (letter, [])


def test_answers_that_may_be_read_in_two_ways(load):
    (case,), (warning,) = load("a.jsonl", [{"input": "Q", "choices": OPTIONS, "answer": 1}])
    assert case.expected == "B" and "counted from 0" in warning
    with pytest.raises(RatchetError, match="line 1: the answer 2 may be an option or its position"):
        load("a.csv", [{"input": "1 + 1?", "choices": ["1", "2", "3"], "answer": "2"}])
    assert load("a.jsonl", [{"input": "6 + 6?", "choices": ["11", "12"], "answer": 12}])[0][0].expected == 12


@pytest.mark.parametrize(
    "row",
    [
        {"user_input": "Q", "reference": "A", "retrieved_contexts": ["It's here", "b"], "response": "Old"},
        {"question": "Q", "ground_truth": "A", "contexts": ["It's here", "b"], "answer": "Old"},
    ],
)
def test_ragas(load, row):
    pd.DataFrame([row]).to_csv("a.csv")
    for (case,), _ in (load("a.jsonl", [row]), load("a.csv")):
        assert (case.input, case.expected, case.contexts) == ("Q", "A", ("It's here", "b"))


def test_columns_that_are_unread_leave_a_case_as_it_is(load):
    row = {"input": "Q", "answer": "A", "reference": "p. 3", "context": "C", "options": {"fast": True}}
    (case,), _ = load("a.jsonl", [row], variables=["context"])
    (plain,), _ = load(
        "b.jsonl", [{"input": "Q", "expected": "A", "vars": {"context": "C"}, "contexts": ["C"]}]
    )
    assert (case.hash, case.contexts) == (plain.hash, ("C",))


def test_a_table_with_no_header(load):
    columns = {"input": 2, "expected": 1}
    book = openpyxl.Workbook()
    for row in (["007", "Hi, there"], ["no", "Bye"]):
        book.active.append(row)
    book.save("a.xlsx")
    for cases, warnings in (
        load("a.csv", "007;Hi, there\nno;Bye\n", columns=columns),
        load("a.xlsx", columns=columns),
    ):
        assert ([(c.input, c.expected) for c in cases], warnings) == (
            [("Hi, there", "007"), ("Bye", "no")],
            [],
        )
    with pytest.raises(RatchetError, match=r"give positions: `columns: \{input: 1"):
        load("a.csv")
    with pytest.raises(RatchetError, match="has no column 3"):
        load("a.csv", columns={"input": 3})
    cases, (warning,) = load("b.csv", "answer,question\nno,Bye\n", columns=columns)
    assert len(cases) == 1 and "looks like a header" in warning
    cases, (warning,) = load("b.csv", "March,\nno,Bye\n", columns=columns)
    assert len(cases) == 1 and "1 row above it went unread" in warning


CONFIG = """\
    prompts: ['file://prompt.txt']
    providers: [openai:some-model]
    assertionTemplates:
      short: {type: not-icontains, value: sorry}
    defaultTest:
      vars: {language: French}
      assert: [{$ref: '#/assertionTemplates/short'}]
    tests:
      - vars: {text: [Hello, Bye]}
        assert: [{type: contains-any, value: [Bonjour, '{{text}}']}]
      - file://more/*.csv
    """


def test_promptfoos_configuration(load, write):
    write("evals/prompt.txt", "To {{ language }}: {{text}}\n")
    write("evals/more/a.csv", "text,language,__expected\nYes,German,Ja\n")
    cases, warnings = load("evals/promptfooconfig.yaml", CONFIG)
    assert ([c.input for c in cases], warnings) == (
        ["To French: Hello", "To French: Bye", "To German: Yes"],
        [],
    )
    assert cases[1].scorers == (
        {"contains": {"value": "sorry", "strict": False, "negate": True}},
        {"contains": {"value": {"$any": ["Bonjour", "Bye"]}, "strict": True}},
    )
    assert cases[2].scorers[1] == {"exact": {"value": "Ja", "strict": True}}
    ported, _ = load("evals/promptfooconfig.yaml", variables=["language"], columns={"input": "text"})
    assert (ported[0].input, ported[0].vars["language"]) == ("Hello", "French")


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("{vars: {q: a}, assert: [{type: javascript, value: 'true'}]}", "test 1: promptfoo's JavaScript"),
        ("{vars: {q: a}, options: {transform: x}}", "test 1: promptfoo's `transform`"),
        ("file://tests.py:make", "not a test or a CSV"),
        ("file://absent.csv", "Cannot read absent.csv"),
    ],
)
def test_what_promptfoo_runs_as_code_is_refused_by_name(load, test, message):
    with pytest.raises(RatchetError, match=message):
        load("promptfooconfig.yaml", f"tests:\n  - {test}\n")


def asking(image):
    return {"input": [{"role": "user", "content": [{"type": "text", "text": "What is it?"}, image]}]}


ENCODED = base64.b64encode(b"a picture").decode()
URL = f"data:image/png;base64,{ENCODED}"
SHAPES = [
    {"type": "image_url", "image_url": {"url": URL}},
    {"type": "input_image", "image_url": "cat.png"},
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
]


def test_an_image_is_part_of_what_a_case_asks(load, write):
    write("evals/cat.png", "a picture")
    other = {"type": "image_url", "image_url": "https://example.test/dog.png"}
    cases, _ = load("evals/a.jsonl", list(map(asking, [*SHAPES, other])))
    assert [case.hash == cases[0].hash for case in cases] == [True, True, True, False]
    assert cases[0].unit != cases[3].unit
    assert load("again.jsonl", [cases[1].to_dict()])[0][0].hash == cases[1].hash
    with pytest.raises(RatchetError, match=r"line 1: `input` has the image absent\.png"):
        load("b.jsonl", [asking({"type": "image", "image": "absent.png"})])


def test_one_question_about_many_images_is_many_cases(write):
    images = [{"type": "image_url", "image_url": f"https://example.test/{n}.png"} for n in range(30)]
    write("a.jsonl", [asking(image) | {"expected": "A cat"} for image in images])
    suite = open_suite(Project.load(required=False), "a", SuiteConfig(cases="a.jsonl"))
    assert len({case.unit for case in suite.cases}) == 30


def test_images_reach_the_model(write, serve):
    server = serve(lambda request: reply("A cat"))
    write("a.jsonl", [asking(SHAPES[2]) | {"expected": "A cat"}])
    write(
        "ratchet.yaml", f"agent: {{model: m, base_url: '{server.url}'}}\nsuites: {{a: {{cases: a.jsonl}}}}\n"
    )
    assert ratchet.evaluate().passed == 1
    messages = server.requests[0]["messages"]
    assert messages == asking(SHAPES[0])["input"]
    sent = responses_api.body(Request("m", messages), stream=False)
    assert sent["input"][0]["content"][1] == {"type": "input_image", "image_url": URL, "detail": "auto"}
    assert ENCODED not in json.dumps(ratchet.Recorder().frame().input[0])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"canary": "x", "examples": [{"input": "Hi", "target": "Hello"}]}'),
        ("a.json", '{"authors": [{"name": "x"}], "data": [{"question": "Hi", "answer": "Hello"}]}'),
        ("a.yaml", "version: 2\nquestions:\n  - {query: Hi, expected: Hello}\n"),
        ("a.csv", "User Query,Expected Response\nHi,Hello\n"),
    ],
)
def test_cases_under_another_key_or_other_names(load, name, content):
    assert [(case.input, case.expected) for case in load(name, content)[0]] == [("Hi", "Hello")]


def test_two_lists_of_cases_are_not_guessed_between(load):
    with pytest.raises(RatchetError, match="both 'train' and 'test'"):
        load("a.json", '{"train": [{"input": "a"}], "test": [{"input": "b"}]}')


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", '{"turns": ["a", "b"]}'), ("a.csv", "turns\n\"['a', 'b']\"\n")]
)
def test_turns_alone(load, name, content):
    assert [(case.input, case.turns) for case in load(name, content)[0]] == [("a", ("b",))]


@pytest.mark.parametrize(
    "options",
    [
        ["A)21", "B)E. coli"],
        ["(A)21", "(B) E. coli"],
        ["a. 21", "b. E. coli"],
        ["A、21", "B、E. coli"],
        ["A - 21", "B - E. coli"],
        "A) 21 | B) E. coli",
        "a ) 21 , b ) E. coli",
    ],
)
def test_options_that_carry_their_letters(load, options):
    (case,), _ = load("a.jsonl", [{"question": "Which?", "options": options, "answer": "B"}])
    assert case.input == "Which?\n\nA. 21\nB. E. coli"


def test_a_dataframes_whole_numbers_and_dates(folder):
    table = pd.DataFrame({"id": [1.0, 2.0, 3.0], "input": ["12", "x", "1.5"], "expected": [12, None, 1.5]})
    dates = pd.DataFrame({"input": ["2024-03-04", "x"], "expected": pd.to_datetime(["2024-03-04", None])})
    for cases, passed in ((table, 2), (table.to_dict("records"), 2), (dates, 1)):
        result = ratchet.evaluate(agent=lambda text: text, cases=cases, scorers=[{"exact": {"strict": True}}])
        assert (result.passed, result.failed) == (passed, 0)
