"""Ordinary use that must not give a false verdict."""

import json
from pathlib import Path

import pytest

from ratchet.analyzer.browse import run_states
from ratchet.config import Project
from ratchet.recorder.store.store import Store
from ratchet.records import Score
from tests.evalsets.projects import echo, echo_cases, make_project, number
from tests.support.server import reply

AGENT = """
import json, pathlib
def answer(text):
    mode = json.loads(pathlib.Path("mode.json").read_text())
    return mode.get(text.split()[1], text)
"""


@pytest.fixture(autouse=True)
def no_flush(monkeypatch):
    monkeypatch.setattr(Store, "flush", lambda self, wait=0: True)


@pytest.fixture
def project(write):
    """An agent that echoes, except where `answers` says otherwise."""

    def make(cases, **suite):
        write("echoing.py", AGENT)
        make_project(write, cases, entry="echoing:answer", suite=suite)
        answers((), "")

    return make


def answers(numbers, text):
    Path("mode.json").write_text(json.dumps(dict.fromkeys(map(str, numbers), text)))


def check(result, name):
    return next(check for check in result.json["checks"] if check["name"] == name)


def test_a_collapse_of_some_of_few_groups_is_not_green(cli, project):
    project([case | {"group": f"g{n // 10}"} for n, case in enumerate(echo_cases(70))])
    cli("eval", "--name", "a", "--save-baseline", "b.json")
    assert cli("eval", "--baseline", "b.json").status == 0
    for broken in (40, 10):
        answers(range(broken), "no")
        result = cli("eval", "--baseline", "b.json", "--json", "--name", "b")
        assert (result.status, "group g0 (100% to 0% on 10 cases)" in check(result, "slices")["message"]) == (
            1,
            True,
        )
        assert "70 cases are 7 groups" in check(result, "baseline")["message"]
    compared = cli("compare", "a", "b")
    assert (compared.status, "too few groups differ" in compared.out) == (3, True)


def test_one_large_group_that_breaks_is_not_hidden_by_many_small_ones(cli, project):
    project([case | ({"group": "g"} if n < 20 else {}) for n, case in enumerate(echo_cases(50))])
    cli("eval", "--save-baseline", "b.json")
    answers(range(20), "no")
    assert cli("eval", "--baseline", "b.json").status == 1


@pytest.mark.parametrize(("broken", "status"), [(range(10), 1), (range(6), 1), (range(2), 0)])
def test_a_tag_that_breaks_is_red_though_the_mean_holds(cli, project, broken, status):
    project([case | {"tags": ["refund" if n < 10 else "other"]} for n, case in enumerate(echo_cases(40))])
    answers(range(30, 40), "no")
    cli("eval", "--save-baseline", "b.json")
    answers(broken, "no")
    result = cli("eval", "--baseline", "b.json", "--json")
    assert (result.status, result.json["baseline"]["delta"] >= 0) == (status, True)
    assert ("on fresh episodes: tag refund" in result.err) == bool(status)
    assert result.json["baseline"]["regression"] == bool(status)


def test_a_tag_that_fails_once_and_recovers_is_green(cli, write, serve):
    down = set()

    def script(request):
        failing = number(request) in down
        down.discard(number(request))
        return reply("no") if failing else echo(request)

    cases = [case | {"tags": [f"t{n // 5}"]} for n, case in enumerate(echo_cases(60))]
    make_project(write, cases, serve(script))
    cli("eval", "--save-baseline", "b.json")
    down.update(range(4))
    result = cli("eval", "--baseline", "b.json", "--json")
    assert (result.status, check(result, "slices")["status"]) == (0, "passed")


COPIES = [case | {"id": f"{case['id']}-{n}"} for case in echo_cases(3) for n in range(5)]
TAGGED = [case | {"tags": ["rare" if n < 4 else "usual"]} for n, case in enumerate(echo_cases(12))]
EDITED = [case | ({"input": f"say {n} now"} if n >= 4 else {}) for n, case in enumerate(echo_cases(8))]


@pytest.mark.parametrize(
    ("before", "after", "options", "remedy"),
    [
        (echo_cases(4), echo_cases(4), "", "Add cases"),
        (COPIES, COPIES, "", "15 cases are 3 groups"),
        (TAGGED, TAGGED, "--tag rare", "Select more"),
        (TAGGED, TAGGED, "--shard 1/3", "Merge the shards"),
        (echo_cases(8), EDITED, "", "Save a baseline"),
    ],
    ids=["small", "duplicates", "tag", "shard", "overlap"],
)
def test_a_test_that_could_not_show_a_collapse_is_never_green(cli, project, before, after, options, remedy):
    project(before)
    cli("eval", "--save-baseline", "b.json")
    project(after)
    result = cli("eval", "--baseline", "b.json", "--json", *options.split())
    assert (result.status, remedy in check(result, "baseline")["message"]) == (3, True)


def test_answers_that_newly_break_a_scorer_are_not_green(cli, project, write):
    write("check.py", "def whole(output): return int(output.split()[1]) >= 0")
    project(echo_cases(120), scorers=[{"python": "check.py:whole"}])
    cli("eval", "--name", "a")
    answers(range(0, 120, 20), "Sorry.")
    result = cli("eval", "--baseline", "a", "--name", "b", "--json")
    assert (result.status, result.json["errored"], len(result.json["baseline"]["new_errors"])) == (3, 6, 6)
    assert '"say 20" (c20)' in check(result, "new-errors")["message"]
    compared = cli("compare", "a", "b", "--json")
    assert (compared.status, compared.json["verdict"]) == (3, "invalid")
    answers([7], "Sorry.")
    result = cli("eval", "--baseline", "a", "--json")
    assert (result.status, check(result, "new-errors")["status"]) == (0, "passed")


def test_an_outage_that_passes_leaves_an_unchanged_agent_green(cli, write, serve):
    down = set()

    def script(request):
        if number(request) in down:
            down.remove(number(request))
            return 500, {}
        return echo(request)

    server = serve(script)
    make_project(write, echo_cases(120), server)
    cli("eval", "--save-baseline", "b.json")
    down.update(range(0, 120, 20))
    result = cli("eval", "--baseline", "b.json", "--json")
    assert (result.status, result.json["errored"], result.json["baseline"]["new_errors"]) == (0, 6, [])
    assert len(server.requests) == 246


def label_failures_as_passes(store, run):
    failed = [episode for episode in store.run_episodes(store.run(run).id) if episode.outcome == "failed"]
    store.write(scores=[(episode.id, Score("label", True, source="label", at=1.0)) for episode in failed])


def test_labels_on_one_side_are_left_out(cli, project, store):
    project(echo_cases(20))
    answers(range(8), "no")
    cli("eval", "--name", "a")
    label_failures_as_passes(store, "a")
    result = cli("eval", "--baseline", "a", "--name", "b")
    assert (result.status, "left out 8 labels" in result.out) == (0, True)
    found = cli("compare", "a", "b", "--json").json
    assert (found["delta"], found["labels_left_out"], "8 labels" in found["warnings"][0]) == (0, 8, True)
    assert cli("eval", "--resume", "a", "--save-baseline", "a.json", "--json").json["passed"] == 20
    assert cli("eval", "--baseline", "a.json").status == 0
    label_failures_as_passes(store, "b")
    found = cli("compare", "a", "b", "--json").json
    assert (found["base_rate"], found["new_rate"], found["labels_left_out"]) == (1, 1, 0)


@pytest.mark.parametrize("outside", [False, True])
def test_replies_from_the_cache_are_counted(cli, write, serve, outside):
    server = serve(lambda request: {"output": request["input"]} if outside else echo(request))
    agent = {"url": server.url} if outside else {"server": server}
    make_project(write, echo_cases(3), **agent)
    assert cli("eval", "--cache", "c", "--name", "a", "--json").json["cached"] == 0
    make_project(write, echo_cases(5), **agent)
    assert "3 replies came from the cache" in cli("eval", "--cache", "c", "--name", "b").out
    assert cli("eval", "--resume", "b", "--json").json["cached"] == 3
    assert cli("compare", "a", "b", "--json").json["cached"] == {"base": 0, "new": 3}


def test_changed_cases_are_shown_by_what_they_ask(cli, project):
    project([{"input": f"say {n}", "expected": f"say {n}"} for n in range(8)])
    cli("eval", "--name", "a")
    answers(range(7), "no")
    assert 'Worse: "say ' in cli("eval", "--baseline", "a", "--name", "b").err
    assert 'Broken: 7 cases: "say ' in cli("compare", "a", "b").out


def test_a_shard_with_no_case_does_nothing_and_merges(cli, project, folder):
    project(echo_cases(2))
    for shard in (1, 2, 3):
        result = cli("eval", "--shard", f"{shard}/3", "--name", "all", "--fail-under", 1, "--json")
        assert (result.status, result.json["episodes"]) == (0, int(shard < 3))
        (folder / ".ratchet").rename(folder / f"store{shard}")
    assert cli("merge", "store1", "store2", "store3", "--json").json["problems"] == []
    assert cli("eval", "--resume", "all", "--json").json["passed"] == 2


def test_a_run_that_stopped_by_itself_is_not_running(cli, write, serve, store):
    make_project(write, echo_cases(5), serve(lambda _: reply("no")))
    assert cli("eval", "--max-cost", 1).status == 3
    assert [(state.unfinished, state.running) for state in run_states(store)] == [(True, False)]


def test_an_edit_to_what_a_scorer_imports_is_no_regression(cli, project, write):
    write("leniency.py", "ALLOWED = 'say'\n")
    write("grade.py", "import leniency, echoing\ndef ok(output):\n    return leniency.ALLOWED in output\n")
    project(echo_cases(10), scorers=[{"python": "grade.py:ok"}])
    cli("eval", "--save-baseline", "b.json")
    write("echoing.py", AGENT + "# The agent's own code may change.\n")
    assert cli("eval", "--baseline", "b.json").status == 0
    write("leniency.py", "ALLOWED = 'nothing'\n")
    result = cli("eval", "--baseline", "b.json")
    assert (result.status, "(they import leniency.py)" in result.err) == (3, True)


def test_a_case_whose_contexts_were_edited_has_changed(cli, project, write):
    cases = echo_cases(10, contexts=["Paris is big."])
    project(cases)
    cli("eval", "--save-baseline", "b.json")
    write("cases.jsonl", [cases[0] | {"contexts": ["Paris is small."]}, *cases[1:]])
    assert cli("eval", "--baseline", "b.json", "--json").json["baseline"]["changed"] == ["c0"]


def test_a_baseline_from_before_contexts_were_read_still_matches(cli, project, write):
    project(echo_cases(10))
    cli("eval", "--save-baseline", "b.json")
    write("b.json", Path("b.json").read_text().replace('"format": 2', '"format": 1'))
    write("cases.jsonl", echo_cases(10, contexts=["Paris is big."]))
    result = cli("eval", "--baseline", "b.json", "--json")
    assert (result.status, result.json["baseline"]["changed"]) == (0, [])


@pytest.mark.parametrize("agent", [{"entry": "shop.main:answer"}, {"command": ["python", "-m", "shop"]}])
def test_an_agent_under_src_is_known_by_its_code(write, agent):
    write("src/shop/__main__.py", "from shop import main\n")
    write("src/shop/main.py", "from .prices import TAX\n")
    write("src/shop/prices.py", "TAX = 1\n")
    make_project(write, echo_cases(1), **agent)
    before = Project.load().spec().hash
    write("src/shop/prices.py", "TAX = 2\n")
    assert Project.load().spec().hash != before


def test_a_looser_scorer_is_no_gain_until_both_runs_are_scored_by_it(cli, project):
    cases = [case | {"expected": "say"} for case in echo_cases(10)]
    project(cases, scorers=["exact"])
    cli("eval", "--name", "a")
    project(cases[1:], scorers=["contains"])
    assert cli("eval", "--name", "b", "--json").json["passed"] == 9
    unfair = cli("compare", "a", "b")
    assert (unfair.status, "different scorers" in unfair.out) == (3, True)
    cli("rescore", "a")
    assert cli("compare", "a", "b", "--json").json["delta"] == 0
