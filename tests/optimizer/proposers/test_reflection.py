"""What the analyst is asked, and what becomes of its reply."""

import json

import pytest

from ratchet.analyzer.patterns import Failure, Pattern
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.optimize import OptimizeConfig
from ratchet.config.project import parse_config
from ratchet.optimizer.edits import Edit, apply
from ratchet.optimizer.proposers import reflection, rules
from ratchet.optimizer.proposers.evidence import Evidence, Tried
from ratchet.optimizer.proposers.named_prompts import for_each_prompt
from ratchet.optimizer.proposers.reflector import Reflector
from ratchet.records import Episode, Score, Step, ToolCall
from ratchet.spec import AgentSpec
from tests.support.server import last_user, reply
from tests.support.shop import answer

PROMPT = """You run the desk. Always refund
when asked.

Rules:
  - Be kind.
  - Never refund."""


def episode(text, passed, result="K7", prompts=()):
    call = Step("assistant", calls=(ToolCall("find", {}, "1"),), data={"prompts": list(prompts)})
    steps = Step("user", text), call, Step("tool", result, name="find", call_id="1")
    return Episode(text, steps=steps, scores=() if passed is None else (Score("s", passed),))


def evidence_of(*episodes, spec=None, **parts):
    failures = [Failure(e.id, None, None, None, None, None) for e in episodes if e.outcome == "failed"]
    parts = {"cases": (), "failures": failures} | parts
    return Evidence(
        config=OptimizeConfig(), spec=spec or AgentSpec(prompt=PROMPT), episodes=episodes, **parts
    )


def pattern(kind, title, example, **more):
    examples = (Failure(example.id, None, kind, 1, 1, f"Because of {title}"),)
    return Pattern(kind, title, kind, None, None, None, "model", "", 0, 0, 2, 1, 1, 1, examples, **more)


@pytest.fixture
def reflect(serve, folder):
    """reflect(evidence, changes) gives the patches and the question."""

    async def run(evidence, changes=(), window=None):
        server = serve(lambda request: reply(json.dumps(changes)))
        config = parse_config(
            json.dumps({"analyst": {"model": "m", "base_url": server.url, "window": window}})
        )
        patches = await reflection.propose(evidence, Reflector(Project(folder, config), print))
        return patches, "".join(message["content"] for message in server.requests[0]["messages"])

    return run


@pytest.mark.parametrize(
    ("change", "was", "now"),
    [
        (
            {"replace": "Always refund when asked.", "with": "Refund once."},
            "Always refund\nwhen asked.",
            "Refund once.",
        ),
        ({"replace": "- Never refund.", "with": ""}, "\n  - Never refund.", ""),
        ({"after": "You run the desk.", "rule": "Look first."}, "desk.", "desk. Look first."),
        ({"after": "Be kind.", "rule": "- Look first."}, "kind.", "kind.\n  - Look first."),
        ({"after": "when asked.", "rule": "\n\nLook first."}, "asked.", "asked.\n\nLook first."),
        ({"after": "not there", "rule": "Look first."}, "Never refund.", "Never refund.\n\n- Look first."),
    ],
)
async def test_a_change_rewords_removes_or_adds_in_place(reflect, change, was, now):
    evidence = evidence_of(episode("Refund me", False))
    ((edit,),), _ = await reflect(evidence, {"changes": [{"reason": "It refunds twice."} | change]})
    assert apply(evidence.spec, [edit]).prompt == PROMPT.replace(was, now)
    assert (edit.reason, edit.quotes_cases) == ("It refunds twice.", False)


async def test_bad_changes_are_skipped_and_the_rest_race_together_and_alone(reflect):
    bad = [
        {"replace": "refund", "with": "pay"},
        {"rule": "x" * 900},
        {"rule": 7},
        {"rule": "the text to add"},
    ]
    good = [{"rule": "Look first."}, {"rule": "For 'where is my lamp', look."}]
    evidence = evidence_of(episode("Refund me", False), cases=[Case("c", "Where is my lamp")])
    (both, (first,), (second,)), _ = await reflect(evidence, bad + good)
    assert (both, first.quotes_cases, second.quotes_cases) == ([first, second], False, True)


async def test_it_starts_from_the_audits_patterns_even_with_no_outcomes(reflect):
    looped, flagged = episode("Track it", False), episode("Refund me", None)
    audited = pattern("model_labelled", "Refunds against policy", flagged, rule="Never refund.")
    evidence = evidence_of(looped, flagged, patterns=[pattern("loop", "Loops", looped), audited], failures=[])
    ((edit,),), question = await reflect(evidence, [{"rule": "Look first.", "pattern": 1}])
    assert (
        "Pattern 1, in 2 episodes: Refunds against policy\nIt breaks this line of the prompt: Never"
        in question
    )
    assert "FAILURE 1, of pattern 1\nwent wrong at [1]: Because of Refunds" in question
    assert edit.pattern == audited.id


async def test_a_change_goes_to_the_prompt_that_it_quotes_or_else_to_the_one_in_force(reflect):
    spec = AgentSpec(prompts={"triage": "Hand over. Be brief.", "desk": "Run the desk. Be brief."})
    changes = [
        {"replace": "Hand over.", "with": "Route."},
        {"replace": "brief", "with": "kind"},
        {"rule": "Ask."},
    ]
    evidence = evidence_of(episode("Refund me", False, prompts=["desk"]), spec=spec)
    (patch, *_), question = await reflect(evidence, changes)
    assert [edit.prompt for edit in patch] == ["triage", "desk", "desk"]
    assert "prompts in force there: desk" in question


async def test_after_a_hand_off_each_patterns_edit_goes_to_the_prompt_that_was_in_force(reflect):
    def handed(name, to):
        steps = [Step("assistant", "Done.", data={"prompts": [prompt]}) for prompt in ("triage", to)]
        return Episode(name, steps=(Step("user", name), *steps, Step("event", name="guardrail", model="m")))

    episodes = handed("a", "desk"), handed("b", "desk"), handed("c", "seats")
    kinds = ["loop", "loop", "false_success"]
    evidence = evidence_of(
        *episodes,
        spec=AgentSpec(prompts={"triage": "Hand over.", "desk": "Run the desk.", "seats": "Change seats."}),
        patterns=[pattern(kind, kind, e) for kind, e in zip(kinds[1:], episodes[1:], strict=True)],
        failures=[Failure(e.id, None, kind, 3, 2, None) for e, kind in zip(episodes, kinds, strict=True)],
    )
    (written, *_), _ = await reflect(
        evidence, [{"rule": "Stop.", "pattern": 1}, {"rule": "Tell.", "pattern": 2}]
    )
    stock = {edit for patch in await for_each_prompt(rules.propose)(evidence) for edit in patch}
    for edits in (written, stock):
        assert {(edit.pattern, edit.prompt) for edit in edits} == {
            ("loop", "desk"),
            ("false_success", "seats"),
        }


async def test_it_reads_whole_traces_beside_similar_passes_and_what_was_tried(reflect):
    result = "x " * 1000 + "the last word"
    episodes = (
        episode("Book a table", True),
        episode("Cancel the rug", True),
        episode("Cancel it", False, result),
    )
    _, question = await reflect(
        evidence_of(*episodes, tried=[Tried((Edit("add_rule", "Be careful."),), "hurt")])
    )
    assert result in question
    assert "A SIMILAR PASS\n[0] user: Cancel the rug" in question
    assert "hurt: Add the rule: Be careful." in question


@pytest.mark.parametrize("length", [150, 50_000])
async def test_it_keeps_to_half_of_the_window(reflect, length):
    episodes = [episode(f"Cancel order {n}", n % 2 == 0, "x" * length) for n in range(20)]
    _, question = await reflect(evidence_of(*episodes), window=3000)
    assert "FAILURE 2\n" in question
    assert len(question) <= 1500 * 3


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, ("large", "http://a", "KEY_A", {"seed": 1})),
        ({"model": "other"}, ("other", "http://a", "KEY_A", {})),
        ({"base_url": "http://b"}, ("large", "http://b", None, {})),
    ],
)
def test_its_own_settings_override_the_analysts_and_take_no_key_elsewhere(folder, own, expected):
    analyst = {"model": "large", "base_url": "http://a", "api_key_env": "KEY_A", "params": {"seed": 1}}
    config = parse_config(json.dumps({"analyst": analyst, "optimize": {"reflection": own}}))
    model = Reflector(Project(folder, config), print).model
    assert (model.model, model.base_url, model.api_key_env, model.params) == expected


def test_it_is_on_by_default_and_wins_a_tie_with_examples(shop, cli):
    def script(request):
        if "tools" not in request:
            return reply(
                json.dumps([{"after": "of a shop.", "rule": "Look orders up.", "reason": "It guesses."}])
            )
        return answer(request, len(request["messages"]) > 2 or "Look orders up" in str(request["messages"]))

    server = shop(script, extra="optimize: {rounds: 1}\n")
    (proposal,) = cli("optimize", "--budget", 160, "--json").json["proposals"]
    assert any(len(request["messages"]) > 2 for request in server.requests), "examples were raced too"
    patch = cli("proposals", "show", proposal["id"], "--patch").out
    assert ("+You help the customers of a shop. Look orders up.\n" in patch, "examples" in patch) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("analyst", "answered", "said"),
    [
        ("{model: 'local:some/model'}", None, "Reflection is off, as local:some/model is a local model"),
        ("{model: wise}", (400, {"error": {"message": "no such model"}}), "Reflection failed"),
        ("{model: wise}", reply("I have no idea."), "Reflection gave no edit that could be used"),
    ],
)
def test_without_it_the_search_says_so_and_goes_on(shop, cli, analyst, answered, said):
    def script(request):
        return answered if "FAILURE" in last_user(request) else answer(request, len(request["messages"]) > 2)

    shop(script, extra=f"analyst: {analyst}\n")
    result = cli("optimize", "--budget", 70, "--json")
    assert (result.err.count(said), result.json["proposals"][0]["verdict"]) == (1, "better")
