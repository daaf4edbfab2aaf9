import json
import re

import pytest

from ratchet.api.cases import add_cases
from ratchet.cases import ToolResult
from ratchet.config import Project
from ratchet.evalsets.suite import load_suite
from ratchet.personal import disguise
from ratchet.records import Episode, ExpectedCall, Run, Score, Step, ToolCall
from tests.analyzer.shop import exchange
from tests.support.server import reply

FAILED = (Score("reward", False),)


@pytest.fixture
def project(write):
    write("ratchet.yaml", "agent: {model: m}\nsuites: {main: {cases: a.csv}, other: {cases: b.jsonl}}")
    write("a.csv", "input,split,group\nKnown,train,\nSecret,holdout,\nAlso,validation,family\n")
    rows = [{"id": "b", "input": "Borrowed", "split": "train", "state": {"n": 1}, "expected": "1"}]
    write("b.jsonl", [*rows, {"input": "Elsewhere", "turns": ["Go on"], "split": "holdout"}])
    return Project.load()


def failure(text, *steps, **fields):
    return Episode(
        steps=(Step("system", "Prompt"), Step("user", text), *steps), **{"scores": FAILED} | fields
    )


def test_a_trace_becomes_a_case_that_runs(project, cli, serve, monkeypatch):
    episode = failure(
        "Refund me",
        Step("assistant", "Which order?"),
        Step("user", "Order 7"),
        Step("assistant", calls=(ToolCall("find", {"id": 7}, "c"),)),
        Step("tool", "Paid", name="find", call_id="c"),
        expected_calls=(ExpectedCall("refund", {"id": 7}),),
    )
    result = add_cases(project, "main", [episode, episode])
    case = load_suite(project, "main").cases[-1]
    assert (result.added, result.file, result.unscored) == ([case.id], "a.regressions.jsonl", [])
    assert (case.input, case.turns, case.split) == ("Refund me", ("Order 7",), "train")
    assert case.tool_results == (ToolResult("find", "Paid", {"id": 7}),)
    assert add_cases(project, "main", [episode]).added == []

    fixed = iter([reply("Which?"), reply(None, ("find", {"id": 7}), ("refund", {"id": 7})), reply("Done")])
    monkeypatch.setenv("OPENAI_BASE_URL", serve(lambda _: next(fixed)).url)
    assert cli("eval", "main", "--tag", "regression", "--json").json["passed"] == 1


def test_a_corrected_call_gets_an_answer(project, write):
    tools = "@tool\ndef find(id: int): ...\n@tool(mutates=True)\ndef pay(id: int): ..."
    write("tools.py", "from ratchet import tool\n" + tools)
    write("ratchet.yaml", "agent: {model: m, tools: [tools.py]}\nsuites: {main: {cases: a.csv}}")
    steps = [step for name in ("find", "pay") for step in exchange(name, {"id": 1}, "No.", "tool_error")]
    wanted = (ExpectedCall("find", {"id": 7}), ExpectedCall("pay", {"id": 7}))
    add_cases(Project.load(), "main", [failure("Pay 7", *steps, expected_calls=wanted)])
    assert load_suite(Project.load()).cases[-1].tool_results == (
        ToolResult("pay", "No.", {"id": 1}, True),
        ToolResult("pay", "ok", {"id": 7}),
    )


def test_nothing_held_out_reaches_train(project, folder):
    leaks = [
        failure(" SECRET "),
        failure("Secret", Step("assistant", "Yes?"), Step("user", "More")),
        failure("Hello", Step("assistant", "Yes?"), Step("user", "Secret")),
        failure("Elsewhere"),
        failure("A sibling", group="family"),
        failure("Since removed", split="holdout"),
    ]
    result = add_cases(project, "main", leaks)
    assert ["validation or holdout" in reason for reason in result.skipped.values()] == [True] * 6
    assert not (folder / result.file).exists()


def test_only_new_failures_are_added(project):
    episodes = [
        failure("known"),
        failure("Fine", scores=(Score("reward", True),)),
        failure("Outage", stop="provider_error"),
        Episode(scores=FAILED),
        failure("Borrowed", case_id="b"),
        *(failure(f"New {n}") for n in range(10)),
    ]
    result = add_cases(project, "main", episodes)
    assert list(result.skipped) == [episode.id for episode in episodes[:4]]
    added = load_suite(project, "main").select(tags=["regression"])
    assert (added[0].state, added[0].expected) == ({"n": 1}, "1")
    assert {case.split for case in added} == {"train"}
    assert result.unscored == [case.id for case in added[1:]]


def test_the_command_takes_a_run_a_pattern_or_an_episode(project, cli, store):
    wrong = Step("assistant", calls=(ToolCall("pay", {"n": 1}),)), Step("tool", "ok", name="pay")
    wanted = {"run_id": "r", "expected_calls": (ExpectedCall("pay", {"n": 2}),)}
    episodes = [failure(f"Pay {n}", *wrong, **wanted) for n in range(3)]
    episodes += [failure(f"Loop {n}", run_id="r", stop="max_steps") for n in range(3)]
    store.write(runs=[Run("r", kind="import")], episodes=episodes)
    (pattern,) = (p["id"] for p in cli("analyze", "--json").json["patterns"] if p["kind"] == "wrong_argument")

    def add(*arguments):
        return cli("cases", "add", "--suite", "main", *arguments)

    assert len(add("--pattern", pattern, "--json").json["added"]) == 3
    assert len(add("--episode", episodes[3].id, "--json").json["added"]) == 1
    assert "Added 2 cases" in add().out
    assert pattern in add("--pattern", "nothing").err


@pytest.mark.slow
def test_imported_airline_failures_load_as_cases(project, cli, shared):
    cli("import", min((shared / "traces/tau2").glob("*_airline_*")))
    result = cli("cases", "add", "--suite", "main", "--json").json
    assert len(result["added"]) == cli("analyze", "--json").json["failed"] > 0 and not result["skipped"]
    assert all(case.turns and case.tools for case in load_suite(project, "main").cases[3:])


def test_a_case_that_cannot_catch_its_fault_says_so(project):
    right = exchange("pay", {"n": 1}, "ok")
    episode = failure("Pay 1", *right, expected_calls=(ExpectedCall("pay", {"n": 1}),))
    (doubt,) = add_cases(project, "main", [episode]).doubts.values()
    assert doubt.startswith("the recorded fault passes it")


def test_a_correction_becomes_the_expectation(project, cli, store):
    long = "We refund any kettle within thirty days of delivery."
    corrections = [
        Score("correction", reason=text, source="feedback", at=at) for at, text in enumerate(["?", long])
    ]
    reviewed = failure(
        "Refunds?", Step("assistant", "No."), run_id="r", output="No.", scores=tuple(corrections)
    )
    other = failure("Team?", Step("assistant", "sales"), run_id="r", output="sales")
    store.write(runs=[Run("r", kind="import")], episodes=[reviewed, other])
    for episode, more in ((reviewed, ()), (other, ("--expected", "billing"))):
        result = cli("cases", "add", "--suite", "main", "--episode", episode.id, *more, "--json").json
        assert (len(result["added"]), result["doubts"]) == (1, {})
    added = load_suite(project, "main").select(tags=["regression"])
    assert [(case.expected, case.scorers) for case in added] == [(long, ("similarity",)), ("billing", ())]


def test_a_run_with_no_failure_says_what_to_do(project, cli, store):
    store.write(runs=[Run("r", kind="import")], episodes=[failure("Hi", run_id="r", scores=())])
    assert "no failed episode" in cli("cases", "add", "--suite", "main").out


@pytest.mark.slow
def test_airline_cases_fail_on_the_replayed_fault_and_pass_when_corrected(write, cli, store, serve, shared):
    write("ratchet.yaml", "agent: {model: m}\nsuites: {main: {cases: none.jsonl}}")
    write("none.jsonl", "")
    cli("import", shared / "traces/tau-bench/gpt-4o-airline.json")
    failed = [disguise(e) for e in store.run_episodes(store.run().id) if e.outcome == "failed"]
    doubts = cli("cases", "add", "--json").json["doubts"]
    cases = load_suite(Project.load()).cases
    by_words = {tuple(s.content for s in e.steps if s.kind == "user"): e for e in failed}

    def as_recorded(episode):
        steps = [step for step in episode.steps if step.kind == "assistant"]
        return [reply(s.content, *((call.name, call.arguments) for call in s.calls)) for s in steps]

    def corrected(episode):
        """With a look-up that the reference lacks, where the case has a result for one."""
        calls = [made.call for made in episode.calls() if made.call.name.startswith("get_")][:1]
        made = [reply(None, (call.name, call.arguments)) for call in (*calls, *episode.expected_calls)]
        return [*made, reply(" ".join(episode.expected or ["Done."]))]

    def outcomes(replies):
        def script(request):
            (number,) = re.findall(r"\d+", request["messages"][0]["content"])
            case = cases[int(number)]
            episode = by_words[case.text, *case.turns]
            done = sum(message["role"] == "assistant" for message in request["messages"])
            return [*replies(episode)[done:], reply("Anything else?")][0]

        write("prompt.md", "{{n}}")
        write("numbered.jsonl", [case.to_dict() | {"vars": {"n": str(n)}} for n, case in enumerate(cases)])
        agent = {"model": "m", "base_url": serve(script).url, "prompt": "prompt.md"}
        write("ratchet.yaml", json.dumps({"agent": agent, "suites": {"main": {"cases": "numbered.jsonl"}}}))
        return {e.case_id: e.outcome for e in store.run_episodes(cli("eval", "--json").json["run_id"])}

    faulty, fixed = outcomes(as_recorded), outcomes(corrected)
    holding = {case.id for case in cases if (faulty[case.id], fixed[case.id]) == ("failed", "passed")}
    print(f"{len(holding)} of {len(failed)} failures give a case that holds; {len(doubts)} were doubted")
    assert len(holding) >= 0.9 * len(failed)
    assert {case.id for case in cases} - holding <= doubts.keys()
