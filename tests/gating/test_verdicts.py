"""Ways in which a holdout test could give a false verdict. The agents are scripted, and show no real gain."""

import pytest

from tests.support.repository import commit
from tests.support.wordings import quiz


@pytest.fixture
def project(write):
    def make(agent, cases, suite="", optimize=""):
        write("app.py", agent)
        write("cases.jsonl", cases)
        write("ratchet.yaml", f"""
            agent: {{entry: "app:answer"}}
            suites: {{main: {{cases: cases.jsonl, {suite}}}}}
            optimize: {{rounds: 1, proposers: [examples], {optimize}}}
        """)  # fmt: skip

    return make


def test_an_agent_that_copies_its_examples_shows_no_gain_on_rewordings(project, cli, folder):
    agent = """
        def answer(text, examples):
            asked = text.partition("capital of ")[2].partition("?")[0]
            return next((e["output"] for e in examples if asked in e["input"]), "No idea")
    """
    project(agent, quiz())
    result = cli("optimize")
    assert (result.status, "Near-duplicates cross the splits" in result.err) == (2, True)
    assert "capital of" in result.err
    assert not (folder / "proposals").exists()


def tickets():
    return [{"input": f"Ticket {n}", "expected": "ok" if n % 12 else "fraud"} for n in range(400)]


ALWAYS_OK = """
    def answer(text, examples):
        n = int(text.split()[1])
        return "ok" if examples or (n % 12 and n % 2) else "fraud"
"""


def test_a_rare_class_that_is_wiped_out_blocks_the_patch_despite_an_early_stop(project, cli):
    project(ALWAYS_OK, tickets())
    result = cli("optimize", "--json").json
    (proposal,) = result["proposals"]
    assert (proposal["verdict"], proposal["passed"], proposal["cases"] < 100) == ("better", False, True)
    held_out = cli("cases", "list", "--split", "holdout", "--json").json
    fraud, ok = proposal["slices"]
    assert fraud | {"p_value": 0} == {
        "name": "expected fraud", "cases": sum(case["expected"] == "fraud" for case in held_out),
        "before": 1, "after": 0, "p_value": 0, "worse": True,
    }  # fmt: skip
    assert (ok["after"], ok["worse"], "expected fraud" in result["message"]) == (1, False, True)
    assert "expected fraud" in cli("proposals", "accept", proposal["id"]).err


def test_with_the_slice_guardrail_off_the_drop_is_still_reported(project, cli):
    project(ALWAYS_OK, tickets(), optimize="guardrails: {slices: false}")
    said = cli("optimize").out
    assert "Accept it" in said
    assert "expected fraud: 100% to 0%" in said
    assert "Check expected fraud: it fell from 100% to 0%" in said


def test_answers_that_newly_crash_the_scorer_are_named_and_count_against_the_patch(project, cli, write):
    write("check.py", "import json\ndef valid(output):\n    return json.loads(output) == 1\n")
    agent = """
        def answer(text, examples):
            n = int(text.split()[1])
            return "oops" if examples and n == 40 else str(int(n == 40 or bool(examples) and n < 26))
    """
    splits = ["train"] * 10 + ["validation"] * 10 + ["holdout"] * 30
    cases = [{"input": f"Item {n}", "expected": "1", "split": split} for n, split in enumerate(splits)]
    project(agent, cases, suite="scorers: [{python: 'check.py:valid'}]")
    said = cli("optimize").out
    assert "Inconclusive" in said  # six wins would pass, but not with a loss
    assert 'New errors: 1 case errored only with the patch: "Item 40"' in said
    assert "JSONDecodeError" in said


def test_a_test_on_few_groups_says_that_it_could_miss_a_large_change(project, cli):
    groups = ["train"] * 2 + ["validation"] * 2 + ["holdout"] * 7
    cases = [
        {"input": f"Group {g} item {n}", "expected": "1", "group": str(g), "split": split}
        for g, split in enumerate(groups)
        for n in range(4)
    ]
    agent = """
        def answer(text, examples):
            group = int(text.split()[1])
            return str(int(group > 7 or bool(examples) == (group < 4)))
    """
    project(agent, cases)
    result = cli("optimize")
    assert "With 7 held-out groups" in result.err
    assert "So few groups can hide even a large gain or loss" in result.out


def test_a_verdict_states_one_confidence_and_shows_cases_by_what_they_ask(optimized, cli):
    for arguments in (["list"], ["show", optimized], ["show", optimized, "--markdown"]):
        said = cli("proposals", *arguments).out
        assert ("95%" in said, "90%" in said) == (True, False)
    assert 'Fixed: 18 cases: "Where is my order A0022?"' in cli("proposals", "show", optimized).out
    assert cli("proposals", "list", "--json").json[0]["interval_level"] == 0.9


def test_a_class_too_rare_for_the_holdout_alone_is_checked_on_the_other_splits(project, cli, write):
    splits = ["train"] * 36 + ["validation"] * 24 + ["holdout"] * 48
    rows = zip(tickets(), splits, strict=False)
    project(ALWAYS_OK, [case | {"split": split, "tags": [case["expected"]]} for case, split in rows])
    commit()
    write("app.py", "def answer(text):\n    return 'ok'\n")
    found = cli("gate", "--json").json
    fraud, _ = found["slices"]
    assert (fraud["name"], fraud["cases"], fraud["worse"]) == ("tag fraud = expected fraud", 9, True)
    assert (found["verdict"], found["passed"], found["cases"]) == ("better", False, 48)
    with_no_more_budget = cli("gate", "--json", "--budget", 100).json
    assert "tag fraud = expected fraud" in with_no_more_budget["message"]
