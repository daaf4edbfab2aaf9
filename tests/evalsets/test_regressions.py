import pytest

from ratchet.config import Project
from ratchet.evalsets.cases import ToolResult
from ratchet.evalsets.regressions import add_cases
from ratchet.evalsets.suite import load_suite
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
