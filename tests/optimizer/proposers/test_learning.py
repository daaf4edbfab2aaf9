"""The proposers that learn a task's facts: labels, retrieval, plans and trajectories."""

import dataclasses

import pytest
from msgspec.structs import replace

from ratchet.analyzer.patterns import Failure
from ratchet.cases import Case
from ratchet.config.optimize import OptimizeConfig
from ratchet.errors import RatchetError
from ratchet.optimizer.edits import Edit, apply
from ratchet.optimizer.proposers import chosen, examples, labels, retrieval
from ratchet.optimizer.proposers.evidence import Evidence, Tried
from ratchet.optimizer.search.ranking import by_expected_gain
from ratchet.records import Episode, ExpectedCall, Score, Step, ToolCall, ToolSchema
from ratchet.runtime.history import History
from ratchet.spec import AgentSpec

SUBJECTS = {"safety": "battery", "repair": "brakes", "billing": "invoice"}
WORDINGS = ["Help, my {}", "{} trouble", "Check that {} today", "Odd {} here", "Bad {}", "Who handles {}"]
SPEC = AgentSpec(model="m", prompt="Route.")
TOOLS = [
    ToolSchema("route", "Route.", {"properties": {"team": {}}}),
    *(ToolSchema(n, "A.") for n in SUBJECTS),
]
FORMS = {
    "answer": lambda label: (label, None),
    "tool": lambda label: (None, (label, {})),
    "argument": lambda label: (None, ("route", {"team": label})),
}


def routing(form="answer", **settings):
    """An agent that takes `safety` for `repair`."""
    cases, episodes = [], []
    for label, subject in SUBJECTS.items():
        for wording in WORDINGS:
            answer, call = FORMS[form](label)
            expected = {"expected": answer, "expected_calls": call and (ExpectedCall(*call),)}
            cases.append(case := Case(f"{label} {wording}", wording.format(subject), **expected))
            answer, call = FORMS[form]("repair" if label == "safety" else label)
            steps = (
                Step("user", case.input),
                Step("assistant", answer or "", (ToolCall(*call),) if call else ()),
            )
            scores = (Score("s", label != "safety"),)
            episodes.append(
                Episode(
                    steps=steps, output=answer, scores=scores, tools=TOOLS, case_hash=case.hash, **expected
                )
            )
    return evidence_of(cases, episodes, **settings)


def evidence_of(cases, episodes, **settings):
    failures = [Failure(e.id, None, None, None, None, None) for e in episodes if e.outcome == "failed"]
    config = OptimizeConfig(**settings)
    return Evidence(config=config, spec=SPEC, cases=cases, episodes=episodes, failures=failures)


@pytest.fixture(autouse=True)
def no_embeddings(monkeypatch):
    def missing(*_):
        raise RatchetError("no extra")

    monkeypatch.setattr("ratchet.llm.similarity.local_encoder", missing)


@pytest.mark.parametrize(
    ("form", "verb"), [("answer", "Answer"), ("tool", "Call"), ("argument", "Set team to")]
)
async def test_a_confused_pair_gets_a_rule_that_tells_them_apart(form, verb):
    ((rule,),) = await labels.propose_pairs(routing(form))
    assert rule.value == (
        f'{verb} "safety", not "repair", for requests that mention battery. '
        '"repair" is for requests that mention brakes.'
    )


def test_function_words_are_no_keywords():
    asked = {"late": "So where is my parcel {}?", "bill": "I was charged for {} and it hurts"}
    cases = [Case(f"{label}{n}", text.format(n), label) for label, text in asked.items() for n in range(3)]
    assert labels.Labels(evidence_of(cases, [])).keywords(labels.ANSWER, "late") == ["parcel"]


async def test_the_meaning_of_each_label_goes_where_it_is_chosen():
    answer, tool, argument = [apply(SPEC, (await labels.propose_meanings(routing(f)))[0]) for f in FORMS]
    listing = '"billing" (invoice); "repair" (brakes); "safety" (battery).'
    assert answer.prompt.endswith(listing)
    assert tool.descriptions["safety"].description == "A. For requests that mention: battery."
    assert argument.descriptions["route"].arguments == {"team": f"One of: {listing}"}


@pytest.mark.parametrize("answers", [[f"city {n}" for n in range(12)], list("ABC") * 4])
def test_free_text_and_option_letters_are_not_labels(answers):
    cases = [Case(str(n), f"Question {n}", answer) for n, answer in enumerate(answers)]
    assert labels.Labels(evidence_of(cases, [])).requests == {}


async def test_fixed_examples_show_every_value_of_an_argument():
    for patch in await examples.propose(routing("argument")):
        assert {edit.value["calls"][0]["arguments"]["team"] for edit in patch} == set(SUBJECTS)


async def test_the_pool_holds_training_cases_and_no_imported_episode():
    evidence = routing()
    imported = Episode(steps=(Step("user", "From traffic"), Step("assistant", "billing")), expected="billing")
    evidence.episodes = [*evidence.episodes, imported]
    four, eight, turns = (apply(SPEC, patch) for patch in await retrieval.propose(evidence))
    assert {(e.input, e.output) for e in four.pool} == {
        (case.input, case.expected) for case in evidence.cases
    }
    assert (four.retrieval.count, four.retrieval.model, eight.retrieval.count) == (4, None, 8)
    assert (four.retrieval.form, turns.retrieval.form) == ("text", "turns")  # its responses are labels
    ((more,),) = await retrieval.propose(dataclasses.replace(evidence, spec=four))
    assert apply(four, [more]) == eight


def test_an_outside_agent_is_offered_only_what_can_be_applied_to_it():
    inside, outside = (chosen(OptimizeConfig(), None, external=external) for external in (False, True))
    assert {retrieval.propose, examples.propose_trajectories} <= set(inside) - set(outside)


def two_steps(text, passed, result="K7"):
    steps = [Step("user", text)]
    calls = [
        ("find", {"name": "?"}, "tool_error"),
        ("find", {"name": "Ana"}, None),
        ("cancel", {"id": "K7"}, None),
    ]
    for number, (name, arguments, error) in enumerate(calls):
        steps.append(Step("assistant", calls=(ToolCall(name, arguments, str(number)),)))
        steps.append(Step("tool", result, name=name, call_id=str(number), error=error))
    return Episode(steps=(*steps, Step("assistant", "Done.")), output="Done.", scores=(Score("s", passed),))


async def test_a_trajectory_shows_each_good_call_with_its_result_and_then_the_answer():
    evidence = evidence_of([], [two_steps("Cancel Ana's lamp", True), two_steps("Drop the rug", False)])
    spec = apply(SPEC, (await examples.propose_trajectories(evidence))[0])
    messages = History(spec, "m", "", ()).request([]).messages
    said = [message["content"] or message["tool_calls"][0]["function"]["arguments"] for message in messages]
    assert said == ["Cancel Ana's lamp", '{"name":"Ana"}', "K7", '{"id":"K7"}', "K7", "Done."]


async def test_a_task_of_several_calls_is_taught_by_plans_with_no_value_to_copy():
    def case(n, action):
        calls = ExpectedCall("find", {"name": f"Ana{n}"}), ExpectedCall(action, {"id": f"K{n}"})
        return Case(str(n), f"Please {action} for Ana{n}", expected_calls=calls)

    cases = [case(n, action) for n, action in enumerate(["cancel", "track"] * 8)]
    passed = replace(two_steps(cases[0].text, True), case_hash=cases[0].hash)
    evidence = evidence_of(cases, [passed, two_steps("Track the rug", False)])
    spec = apply(SPEC, (await retrieval.propose(evidence))[0])
    assert spec.retrieval.form == "text"
    assert {example.output for example in spec.pool} == {
        f"call find, then call {action} with its result" for action in ("cancel", "track")
    }
    assert await examples.propose(evidence) == [], "a first call alone would teach it to stop there"


def test_the_likeliest_patches_come_first_and_a_loser_drops_back():
    def order(evidence):
        names = ["rules", "examples", "retrieval", "retrieval", "mine.py:propose"]
        offers = [[[Edit("set", proposer=n)] for n in names if n == name] for name in dict.fromkeys(names)]
        return [edit.proposer for (edit,) in by_expected_gain(offers, evidence)]

    evidence = routing()
    assert order(evidence) == ["mine.py:propose", "retrieval", "examples", "retrieval", "rules"]
    evidence.tried = [Tried((Edit("set", proposer="retrieval"),), "hurt")]
    assert order(evidence)[1:3] == ["examples", "retrieval"]
