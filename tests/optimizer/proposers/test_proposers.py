"""Each proposer, on evidence that the real analyzer drew from stored episodes."""

import pytest

from ratchet.analyzer.report import Scope, analyze
from ratchet.cases import Case
from ratchet.config import Config, Project
from ratchet.errors import RatchetError
from ratchet.optimizer.edits import Edit, apply
from ratchet.optimizer.proposers import descriptions, examples, parameters, pruning, rules
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, ExpectedCall, Run, Score, Step, ToolCall, ToolSchema
from ratchet.spec import AgentSpec

SPEC = AgentSpec(model="big", prompt="Help.", params={"temperature": 1})
SETTINGS = {
    "ranges": {"params.temperature": [0, 1], "limits.max_steps": [5, 40], "params.max_tokens": [9, 99]}
}
TOOLS = (
    ToolSchema("book", "Book a table.", {"properties": {"day": {"description": "When."}}}, True),
    ToolSchema("cancel", "Cancel a booking.", {"properties": {"code": {}}}, True),
)


def attempt(case, call, error=None, stop="answered"):
    steps = (
        Step("user", case.input),
        Step("assistant", calls=(call,)),
        Step("tool", error or "done", name=call.name, error="tool_error" if error else None),
    )
    scores = (Score("calls", not error),)
    known = {"case_id": case.id, "case_hash": case.hash, "expected_calls": case.expected_calls}
    return Episode(run_id="r", steps=steps, stop=stop, scores=scores, tools=TOOLS, **known)


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("p"), Config(optimize=SETTINGS | {"models": ["big", "small"]}))
    cases, episodes = [], []
    for n in range(10, 20):
        cases.append(
            Case(f"b{n}", f"Book May {n}", expected_calls=(ExpectedCall("book", {"day": f"2027-05-{n}"}),))
        )
        day, error = (f"May {n}", f"bad day {n}") if n < 16 else (f"2027-05-{n}", None)
        episodes.append(attempt(cases[-1], ToolCall("book", {"day": day}), error))
        cases.append(
            Case(f"c{n}", f"Cancel K{n}", expected_calls=(ExpectedCall("cancel", {"code": f"K{n}"}),))
        )
        stop = "max_steps" if n < 12 else "answered"
        episodes.append(attempt(cases[-1], ToolCall("cancel", {"code": f"K{n}"}), stop=stop))
    store = Store(project)
    store.write(runs=[Run("r")], episodes=episodes)
    report = analyze(store, Scope(runs=["r"]), project.config)
    patterns = [pattern for pattern in report.patterns if pattern.primary]
    return Evidence(
        config=project.config.optimize,
        spec=SPEC,
        cases=cases,
        episodes=episodes,
        patterns=patterns,
        failures=report.failures,
        tool_stats=report.tools,
    )


async def test_examples_cover_every_tool_and_favour_the_failures(evidence):
    for patch in await examples.propose(evidence):
        shown = {edit.value["input"]: edit.value["calls"][0] for edit in patch}
        assert {call["name"] for call in shown.values()} == {"book", "cancel"}
        assert all(
            c["arguments"] == {"day": f"2027-05-{text[-2:]}"} for text, c in shown.items() if "May" in text
        )
        assert evidence.patterns[0].id in {edit.pattern for edit in patch}


async def test_rules_name_the_tool_and_the_pattern(evidence):
    together, *single = await rules.propose(evidence)
    assert [edit.pattern for edit in together] == [pattern.id for pattern in evidence.patterns]
    assert "book" in together[0].value
    assert single == [[edit] for edit in together]


async def test_descriptions_learn_a_format_and_warn_only_of_the_unreliable_tool(evidence):
    (constraint,), (warning,) = await descriptions.propose(evidence)
    assert (constraint.target, constraint.argument) == ("book", "day")
    assert constraint.value == 'When. Written exactly like "2027-05-10".'
    assert warning.target == "book"
    assert warning.value.startswith('Book a table. Warning: often fails with "bad day')


@pytest.mark.parametrize(
    ("good", "bad", "sentence"),
    [
        (["low", "high"] * 3, ["HIGH"], 'Values that work: "high", "low".'),
        ([1, 2, 3], ["two"], "A plain number, such as 1."),
        (list(range(1, 9)), [60], "Usually between 1 and 8."),
        (list(range(1, 9)), [4], None),
        (["a", "b"], ["c"], None),
    ],
)
def test_a_constraint_holds_for_the_good_values_and_excludes_a_bad_one(good, bad, sentence):
    assert descriptions._constraint(good, bad) == sentence


async def test_parameters_stay_in_range_and_raise_the_limit_that_was_hit(evidence):
    offered = [(edit.target, edit.value) for (edit,) in await parameters.propose(evidence)]
    assert offered == [
        ("limits.max_steps", 30), ("limits.max_steps", 40), ("model", "small"),
        ("params.temperature", 0), ("params.temperature", 0.5),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "ranges", [{"temperature": [0, 1]}, {"limits.max_steps": [1, 9999]}, {"x.y": [0, 1]}]
)
def test_a_range_must_name_a_setting_and_respect_its_ceiling(ranges):
    with pytest.raises(RatchetError, match=r"optimize\.ranges"):
        parameters.check(Config(optimize={"ranges": ranges}).optimize, SPEC)


async def test_pruning_undoes_earlier_edits_and_nothing_that_the_user_wrote(evidence):
    earlier = [
        Edit("add_rule", "Be brief."),
        Edit("add_example", {"input": "a", "output": "b"}),
        Edit("describe", "d", "book"),
    ]
    offers = await pruning.propose(
        Evidence(config=evidence.config, spec=apply(SPEC, earlier), cases=[], earlier=earlier)
    )
    assert apply(SPEC, earlier + [offer[0] for offer in offers[:3]]) == SPEC
    assert await pruning.propose(Evidence(config=evidence.config, spec=SPEC, cases=[], earlier=earlier)) == []
