"""One pair of runs, sent by every road, gets one verdict and the same counts."""

import json
from pathlib import Path

import pytest

import ratchet
from ratchet.analyzer.model_runs import against_first
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.dashboard.visit import Site
from ratchet.evalsets.suite import load_suite
from ratchet.gating.resuming import Checkpoint
from ratchet.gating.trials import Trial, cases_of, pair, units_of
from ratchet.optimizer.search.race import Candidate, Race
from ratchet.spec import AgentSpec
from ratchet.stats.paired import differences
from tests.dashboard.page import Page
from tests.support.repository import commit

CASES = [
    {"id": f"c{n}", "input": f"say {n}", "expected": "yes", "split": "holdout"}
    | ({"group": f"g{n // 3}"} if n < 12 else {})
    for n in range(30)
]  # four groups and 18 cases: too few for the gate to stop early
WRONG = {"old": {0, 12}, "new": {1, 2, 3, *range(20, 29)}}
COUNTS = {"cases": 22, "wins": 1, "losses": 11, "delta": pytest.approx((1 - 9 - 2 / 3) / 22)}


def agent(version):
    return (
        f"def answer(text, model):\n    return 'no' if int(text.split()[1]) in {WRONG[version]} else 'yes'\n"
    )


def counts(found):
    return {key: found[key] for key in COUNTS}


@pytest.mark.slow
def test_every_command_and_page_agrees(write, cli, store, folder):
    write("ratchet.yaml", "agent: {entry: 'app:answer'}\nsuites: {main: {cases: cases.jsonl}}\n")
    write("cases.jsonl", CASES)
    write("app.py", agent("old"))
    commit()
    cli("eval", "--name", "old", "--model", "large", "--save-baseline", ".ratchet/old.json")
    write("app.py", agent("new"))
    write("cases.jsonl", [case | {"id": f"renamed-{case['id']}"} for case in CASES])
    for baseline in ("old", ".ratchet/old.json"):
        build = cli("eval", "--name", "new", "--model", "small", "--baseline", baseline, "--json")
        assert (build.status, counts(build.json["baseline"])) == (1, COUNTS)
    old, new = store.run("old"), store.run("new")
    verdicts = [
        cli("compare", "old", "new", "--json").json,
        ratchet.compare("old", "new").to_dict(),
        against_first(store, [old, new, *[old] * 10], 0.05)[0].to_dict(),
        cli("gate", "--json").json,
    ]
    assert [(found["verdict"], counts(found)) for found in verdicts] == [("worse", COUNTS)] * 4
    assert "Among 11 comparisons" in json.dumps(verdicts[2]["warnings"])
    cli("compare", "old", "new", "--html", ".ratchet/page.html")
    said, visit = cli("compare", "old", "new").out.splitlines()[0], Page(Site(folder, writable=False)).visit
    assert said.startswith("Worse: -39.4 points on 22 groups")
    assert said in (folder / ".ratchet/page.html").read_text()
    assert said in visit(f"/compare?base={old.id}&new={new.id}").text
    assert said in visit("/models").html


def test_a_blind_review_follows_a_renamed_case_and_leaves_out_an_edited_one(write, cli):
    write("ratchet.yaml", "agent: {entry: 'app:answer'}\nsuites: {main: {cases: cases.jsonl}}\n")
    write("app.py", agent("new"))
    renamed, edited = CASES[20], CASES[21]
    write("cases.jsonl", [renamed, edited])
    cli("eval", "--name", "new")
    write("app.py", agent("old"))
    write("cases.jsonl", [renamed | {"id": "renamed"}, edited | {"input": "tell 21"}])
    cli("eval", "--name", "old")
    assert cli("compare", "old", "new", "--json").json["broken"] == ["c20"]
    sheet = cli("review", "old", "new", "--json").json
    assert sheet["pairs"] == 1 and "say 20" in Path(sheet["file"]).read_text()


async def test_the_race_measures_the_same_difference():
    class Recorded:
        repeats = 1

        async def measure(self, stage, specs, cases, keep=0, repeats=0):
            return [
                {case.id: [Trial("", float(int(case.id[1:]) not in WRONG[spec.prompt]))] for case in cases}
                for spec in specs
            ]

    units = units_of(Case(case["id"], case["input"], group=case.get("group")) for case in CASES)
    old, new = (AgentSpec(prompt=version) for version in WRONG)
    race = Race(Recorded(), old, units)
    race.enter([Candidate(new)])
    await race.run(1000)
    run = units[: min(len(entrant.scores) for entrant in race.field)]
    arms = await Recorded().measure("holdout", [old, new], cases_of(run))
    by_the_gate = differences([pair(*arms, unit) for unit in run]).delta
    assert race.started[0].gain_on(race.current) == pytest.approx(by_the_gate)
    assert by_the_gate < 0


@pytest.mark.parametrize("edited", ["app.py", "cases.jsonl", "check.py", "notes.md"])
def test_an_eval_and_a_holdout_test_resume_after_the_same_edits(write, cli, edited):
    suite = "{cases: cases.jsonl, scorers: [{python: 'check.py:fine'}]}"
    write("ratchet.yaml", f"agent: {{entry: 'app:answer'}}\nsuites: {{main: {suite}}}\n")
    write("app.py", "def answer(text):\n    return 'yes'\n")
    write("check.py", "def fine(output):\n    return output == 'yes'\n")
    write("cases.jsonl", CASES[:2])
    write("notes.md", "yes")

    def checkpoint():
        project = Project.load()
        return Checkpoint.of(project, load_suite(project, None), project.spec(), [])

    cli("eval", "--name", "first")
    checkpoint().update()
    write(edited, Path(edited).read_text().replace("yes", "sure"))
    resumed = cli("eval", "--resume", "first").status == 0, checkpoint().resumed
    assert resumed == (edited == "notes.md",) * 2
