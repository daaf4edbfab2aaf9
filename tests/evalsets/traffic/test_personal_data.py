"""End users' addresses and numbers stay out of the files that get committed or posted."""

import json

import pytest

REAL = ("pat@mail.com", "867-5309", "8675309", "4242 4242 4242 4242")
ASKED = "I am pat@mail.com, on 415-867-5309. Why was 4242 4242 4242 4242 charged?"


@pytest.fixture
def project(write, cli):
    call = {"name": "find", "arguments": json.dumps({"email": "pat@mail.com", "line": "4158675309"})}
    messages = [
        {"role": "user", "content": ASKED},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": call}]},
        {"role": "tool", "tool_call_id": "1", "content": "pat@mail.com owes 5"},
        {"role": "assistant", "content": "No idea."},
    ]
    write("logs.jsonl", [{"messages": messages, "passed": False, "expected": "Write to help@shop.com"}])
    write("prompt.md", "Send people to help@shop.com.")
    agent = "agent: {entry: 'app:answer', prompt: prompt.md}\nanalysis: {topics_model: lexical}\n"
    write("ratchet.yaml", agent + "suites: {main: {cases: cases.jsonl}}")
    write("app.py", "def answer(text):\n    return 'Ask pat@mail.com'")
    assert cli("import", "logs.jsonl").status == 0


@pytest.mark.parametrize(("command", "file"), [("sample", "sampled"), ("add", "regressions")])
def test_a_case_has_stand_ins_that_agree(project, cli, folder, command, file):
    assert len(cli("cases", command, "--json").json["added"]) == 1
    text = (folder / f"cases.{file}.jsonl").read_text()
    assert [real for real in REAL if real in text] == []
    case = json.loads(text)
    (recorded,) = case["tool_results"]
    address, line = recorded["arguments"].values()
    assert address in case["input"] and address in recorded["result"]
    assert line in case["input"].replace("-", "")
    assert (case["expected"], case["from_traffic"]) == ("Write to help@shop.com", True)
    assert cli("cases", command, "--json").json["added"] == []


def test_reports_have_stand_ins(project, write, cli, folder):
    write("cases.jsonl", [{"input": ASKED, "expected": "x"}])
    cli("eval", "--junit", "r.xml", "--markdown", "r.md", "--csv", "r.csv")
    cli("analyze", "--html", "r.html")
    for name in ("r.xml", "r.md", "r.csv", "r.html"):
        text = (folder / name).read_text().replace("\\", "")
        assert "@example.com" in text and [real for real in REAL if real in text] == [], name
