"""A patch that is learnt from traffic is tested on the whole suite. The agent is scripted."""

import json

import pytest

from tests.support.server import reply

SETTINGS = "agent: {entry: 'app:answer'}\nsuites: {main: {cases: cases.jsonl}}\n"


def request(n):
    return f"Could you work out for me what twice the number {n} comes to?"


@pytest.fixture
def project(write, cli):
    write("app.py", """
        def answer(text, examples, prompt):
            n = int(text.split()[-3])
            return str(2 * n if examples or n % 2 else 0)
    """)  # fmt: skip
    write("ratchet.yaml", SETTINGS + "optimize: {quote_traffic: true}\n")
    write("cases.jsonl", [{"input": request(n), "expected": str(2 * n)} for n in range(101, 141)])

    def chat(text, n):
        messages = [{"role": "user", "content": text}, {"role": "assistant", "content": str(2 * n * (n % 2))}]
        return {"messages": messages, "passed": bool(n % 2)}

    traffic = [chat(request(n), n) for n in range(201, 231)]
    write(
        "live.jsonl", [*traffic, chat(request(101), 101), chat(f"Good morning! {request(103)} Thanks", 103)]
    )
    assert cli("import", "live.jsonl", "--name", "live").status == 0


def test_forty_cases_show_a_large_gain_and_the_ledger_says_how(project, cli, folder):
    result = cli("optimize", "--from", "live", "--json")
    (proposal,) = result.json["proposals"]
    assert (proposal["passed"], proposal["cases"], proposal["delta"], proposal["whole_suite"]) == (
        True,
        40,
        0.5,
        True,
    )
    assert (result.json["episodes"], "2 matched held-out" in result.err) == (240, True)
    look = json.loads((folder / "proposals/ledger.jsonl").read_text())
    assert (look["whole_suite"], look["repeats"], len(look["cases"])) == (True, 3, 40)
    assert cli("proposals", "accept", proposal["id"]).status == 0


def test_a_small_budget_drops_the_repeats_before_any_case(project, cli):
    result = cli("optimize", "--from", "live", "--budget", 100, "--json").json
    assert (result["episodes"], result["proposals"][0]["cases"]) == (80, 40)


def test_the_design_can_be_refused_and_needs_traffic(project, cli):
    assert "--from" in cli("optimize", "--whole-suite").err
    (proposal,) = cli("optimize", "--from", "live", "--no-whole-suite", "--json").json["proposals"]
    assert (proposal["whole_suite"], proposal["cases"] < 30) == (False, True)


def test_by_default_no_logged_request_becomes_an_example(project, cli, write):
    write("ratchet.yaml", SETTINGS)
    result = cli("optimize", "--from", "live", "--json")
    assert (result.json["proposals"], "quote_traffic" in str(result.json["refused"])) == ([], True)


def test_with_no_race_reflections_edit_is_tested_without_examples_or_stock_rules(project, cli, write, serve):
    analyst = serve(lambda request: reply(json.dumps([{"rule": "Double even numbers too."}])))
    settings = f"analyst: {{model: wise, base_url: '{analyst.url}'}}\noptimize: {{quote_traffic: true}}\n"
    write("ratchet.yaml", SETTINGS + settings + "prices: {wise: {input: 10, output: 20}}\n")
    result = cli("optimize", "--from", "live", "--budget", 100, "--json")
    edits = cli("proposals", "show", result.json["proposals"][0]["id"], "--json").json["edits"]
    assert [edit["value"] for edit in edits] == ["Double even numbers too."]
    assert "asks wise for edits in up to 1 request, which cost up to about 0.2." in result.err
