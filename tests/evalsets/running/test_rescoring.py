import json

import pytest

from ratchet.config import Project
from ratchet.evalsets.suite import load_suite
from ratchet.records import Episode, Run, Step
from tests.evalsets.projects import echo, make_project
from tests.support.server import last_user, reply

ROWS = [{"id": name, "input": name, "expected": "Paris"} for name in "abc"]


@pytest.fixture
def configure(write, serve):
    server = serve(lambda request: reply("It is Paris") if request["model"] == "m" else (503, {}))

    def set_scorers(scorers, rows=ROWS):
        agent = f"agent: {{model: m, base_url: '{server.url}', request_retries: 0}}"
        write("ratchet.yaml", f"{agent}\nsuites: {{main: {{cases: a.jsonl, scorers: {scorers}}}}}")
        write("a.jsonl", rows)
        return server

    return set_scorers


def test_new_scorers_replace_old_scores_without_running_the_agent(configure, cli, store):
    server = configure("[]")
    assert cli("eval", "--json").json["failed"] == 3
    configure("[contains]")
    result = cli("rescore", "--json").json
    assert (result["passed"], result["rescored"], result["changed"], result["skipped"]) == (3, 3, 3, 0)
    assert len(server.requests) == 3
    assert store.run().meta["scorer_hash"] == load_suite(Project.load()).scorer_hash

    configure("[judge: {rubric: Right, model: down}]")
    outage = cli("rescore")
    assert outage.status == 3 and "old scores were kept" in outage.err
    assert store.query("SELECT DISTINCT outcome FROM episodes") == [{"outcome": "passed"}]


def test_a_corrected_answer_is_rescored_but_a_changed_task_is_not(configure, cli, store):
    configure("[]")
    cli("eval")
    configure(
        "[]", [ROWS[0] | {"expected": "It is Paris"}, ROWS[1] | {"input": "Other"}, {"id": "c", "input": "c"}]
    )
    result = cli("rescore", "--json").json
    assert [result[key] for key in ("passed", "failed", "unscored", "skipped")] == [1, 1, 1, 1]
    stored = {episode.case_id: episode for episode in store.run_episodes(store.run().id)}
    assert [stored[name].outcome for name in "abc"] == ["passed", "failed", "unscored"]
    assert stored["a"].expected == "It is Paris"
    assert len(stored["a"].scores) == 2


def test_imported_episodes_get_the_suites_scorers(configure, cli, store):
    configure("[contains: {value: sorry, negate: true}]")
    steps = (Step("user", "Help"),)
    episodes = [Episode(run_id="r", steps=steps, output=output) for output in ("Sorry", "Here")]
    store.write(runs=[Run("r", kind="import"), Run("o", kind="optimize")], episodes=episodes)
    result = cli("rescore", "r", "--json").json
    assert (result["passed"], result["failed"]) == (1, 1)
    assert cli("rescore", "o").status == 2
    configure("[]")
    assert "can score no episode" in cli("rescore", "r").err


def test_an_episode_keeps_its_scores_if_what_a_scorer_reads_was_redacted(cli, write, serve):
    cases = [
        {"id": "answer", "input": "1234", "expected": "1234"},
        {"id": "calls", "input": "5678", "expected_calls": []},
        {"id": "plain", "input": "[REDACTED]", "expected": "[REDACTED]"},
    ]
    make_project(write, cases, serve(echo), settings={"store": {"redact": [r"\d{4}"]}})
    assert cli("eval", "--json").json["passed"] == 3
    result = cli("rescore", "--json")
    assert [result.json[key] for key in ("passed", "rescored", "skipped")] == [3, 2, 1]
    assert "1 episode kept old scores: what a scorer reads was redacted" in result.err


@pytest.fixture
def judged_traffic(write, serve, store):
    """100 episodes, and a judge that costs 0.01 a call and passes the first half."""
    server = serve(
        lambda request: reply("pass" if int(json.loads(last_user(request))["answer"]) < 50 else "fail")
    )
    prices = {"prices": {"m": {"input": 500, "output": 1000}}}
    make_project(write, [{"input": "Hi"}], server, {"scorers": [{"judge": "Good"}]}, prices)
    episodes = [Episode(f"e{n}", "r", (Step("user", f"Ask {n}"),), output=str(n)) for n in range(100)]
    store.write(runs=[Run("r", kind="import")], episodes=episodes)
    return server


def test_a_sample_is_random_and_a_larger_one_pays_only_for_the_rest(judged_traffic, cli, store):
    estimate = cli("rescore", "--sample", "20", "--estimate", "--json").json["estimate"]
    assert estimate["judge_calls"] == 20 and estimate["cost"] > 0 and not judged_traffic.requests
    first = cli("rescore", "--sample", "20", "--json")
    assert "Estimate: 20 judge calls" in first.err
    assert (first.json["rescored"], first.json["sampled_from"], first.json["unscored"]) == (20, 100, 0)
    assert 5 <= first.json["passed"] <= 15 and first.json["spent"] == pytest.approx(0.2)
    assert "in a random sample of its 100 episodes" in cli("rescore", "--sample", "30").out
    assert len(judged_traffic.requests) == 30
    assert store.query("SELECT count(*) AS n FROM episodes WHERE outcome = 'unscored'") == [{"n": 70}]


def test_the_cost_cap_keeps_what_was_judged_and_a_second_run_goes_on(judged_traffic, cli):
    capped = cli("rescore", "--max-cost", "0.245", "--json")
    assert (capped.status, capped.json["rescored"], len(judged_traffic.requests)) == (3, 24, 24)
    whole = cli("rescore", "--json").json
    assert (whole["passed"], whole["failed"], len(judged_traffic.requests)) == (50, 50, 100)
    assert cli("rescore", "--estimate", "--json").json["estimate"]["judge_calls"] == 100  # finished: afresh


def test_an_outage_loses_no_verdict_that_was_paid_for(judged_traffic, cli):
    judge, answered = judged_traffic.script, iter(range(1000))
    judged_traffic.script = lambda request: judge(request) if next(answered) < 40 else (503, {})
    assert cli("rescore").status == 3
    judged_traffic.script = judge
    judged_traffic.requests.clear()
    assert (cli("rescore", "--json").json["passed"], len(judged_traffic.requests)) == (50, 60)


def test_a_cap_needs_a_price_and_another_rubric_starts_again(judged_traffic, cli, write):
    cli("rescore", "--sample", "10")
    make_project(write, [{"input": "Hi"}], judged_traffic, {"scorers": [{"judge": "Better"}]})
    unpriced = cli("rescore", "--max-cost", "5")
    assert unpriced.status == 2 and "needs the price of m" in unpriced.err
    assert len(judged_traffic.requests) == 10
    assert "100 judge calls" in cli("rescore", "--estimate").out


def test_an_eval_run_is_rescored_whole_or_not_at_all(write, serve, cli, store):
    server = serve(lambda request: reply("fail"))
    make_project(write, [{"input": f"{n}", "expected": "fail"} for n in range(5)], server)
    cli("eval")
    prices = {"prices": {"m": {"input": 500, "output": 1000}}}
    make_project(
        write,
        [{"input": f"{n}", "expected": "fail"} for n in range(5)],
        server,
        {"scorers": [{"judge": "Good"}]},
        prices,
    )
    assert cli("rescore", "--sample", "2").status == 2
    assert "old scores were kept" in cli("rescore", "--max-cost", "0.015").err
    assert store.query("SELECT DISTINCT outcome FROM episodes") == [{"outcome": "passed"}]
    assert (cli("rescore", "--json").json["failed"], len(server.requests)) == (5, 10)


def test_agreement_does_not_mix_two_judges_of_one_run(judged_traffic, cli, write):
    cli("rescore", "--sample", "30")
    make_project(write, [{"input": "Hi"}], judged_traffic, {"scorers": [{"judge": "Better"}]})
    cli("rescore", "--sample", "10")
    write("labels.jsonl", [{"episode": f"e{n}", "label": True} for n in range(100)])
    found = cli("agreement", "--labels", "labels.jsonl", "--json").json
    assert (found["episodes"], found["no_verdict"]) == (10, 90)


def test_first_scores_are_no_change_and_a_mix_of_judges_is_named(judged_traffic, cli, write, folder):
    (folder / "cases.jsonl").unlink()
    first = cli("rescore", "--sample", "30")
    assert "Scored 30 episodes for the first time. Judges" in first.out and "Warning" not in first.err
    make_project(write, [], judged_traffic, {"scorers": [{"judge": "Better"}]})
    second = cli("rescore", "--sample", "10")
    assert "Rescored 10 episodes; 0 outcomes changed." in second.out
    assert "20 episodes kept earlier scores" in second.err


@pytest.mark.parametrize(
    "said",
    [
        "**Verdict: FAIL** - No date is given.",
        "No date is given.\n\nVerdict: FAIL",
        "FAIL. No date is given.",
    ],
)
def test_rescored_failures_are_titled_by_the_rubric_and_the_reason_alone(judged_traffic, cli, said):
    judged_traffic.script = lambda request: reply(said if '"answer": "1' in last_user(request) else "pass")
    cli("rescore")
    titles = [pattern["title"] for pattern in cli("analyze", "--json").json["patterns"]]
    assert any("Good" in title and '"No date is given."' in title for title in titles), titles


def test_labels_from_a_file_need_not_be_given_again(judged_traffic, cli, write):
    cli("rescore")
    write("labels.jsonl", [{"episode": f"e{n}", "label": n < 5} for n in range(10)])
    assert cli("agreement", "--labels", "labels.jsonl", "--json").json == cli("agreement", "--json").json
