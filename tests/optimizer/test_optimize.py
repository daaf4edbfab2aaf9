"""`ratchet optimize` from end to end, over HTTP."""

import dataclasses
import json
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.gating.ledger import case_key
from ratchet.optimizer.proposals import proposals
from ratchet.records import Step
from ratchet.reporting import verdict_wording
from tests.support.server import last_user, reply
from tests.support.shop import (
    answer,
    has_examples,
    ignores_its_prompt,
    needs_examples,
    order_number,
    shop_cases,
)

ONE_ROUND = "optimize:\n  rounds: 1\n"
EXAMPLES = ONE_ROUND + "  proposers: [examples]\n"
PRICES = "prices: {scripted: {input: 1000, output: 1000}}\n"  # 0.015 a call


def test_a_gain_is_found_accepted_and_seen_by_eval(optimized, cli):
    shown = cli("proposals", "show", optimized, "--json").json
    assert (shown["verdict"], shown["passed"], shown["losses"]) == ("better", True, 0)
    assert shown["delta"] == shown["wins"] / shown["cases"]
    assert 0 < shown["interval"][0] < shown["delta"] <= shown["interval"][1]
    assert [(target["before"], target["after"]) for target in shown["targets"]] == [(shown["wins"], 0)]
    assert all(case.startswith("holdout") for case in shown["fixed"])
    assert cli("proposals", "accept", optimized).status == 0
    after = cli("eval", "--json").json
    assert after["pass_rate"] == 1
    query = f"SELECT DISTINCT agent_hash FROM episodes WHERE run_id = '{after['run_id']}'"
    assert cli("sql", query, "--json").json == [{"agent_hash": shown["new"]["agent_hash"]}]


def test_the_budget_is_hard_and_held_out_text_only_appears_as_the_request(shop, cli, folder):
    def script(request):
        if order_number(request) >= 22:
            assert (folder / "proposals/ledger.jsonl").exists(), "the look is recorded before it starts"
        return needs_examples(request)

    server = shop(script)
    result = cli("optimize", "--budget", 70, "--json").json
    assert result["proposals"][0]["verdict"] == "better"
    (reflection,) = [request for request in server.requests if "tools" not in request]
    assert not any(f"A{n:04d}" in json.dumps(reflection) for n in range(12, 46))
    server.requests.remove(reflection)
    assert result["episodes"] == len(server.requests) <= 70
    for request in server.requests:
        context = json.dumps([request["messages"][:-1], request["tools"]])
        assert not any(f"A{n:04d}" in context for n in range(12, 46))
    arms = [has_examples(request) for request in server.requests if order_number(request) >= 22]
    assert 0 < sum(arms[: len(arms) // 2]) < len(arms) // 2, "the arms are interleaved"


def test_it_says_plainly_when_it_found_nothing(shop, cli, folder):
    shop(lambda request: answer(request, order_number(request) % 2), extra=ONE_ROUND)
    result = cli("optimize", "--budget", 70)
    assert (result.status, "Found nothing" in result.out) == (0, True)
    assert "finds a true gain of" in result.err
    assert not (folder / "proposals").exists()


def test_a_validation_fluke_does_not_pass_the_holdout_and_needs_force(shop, cli):
    shop(
        lambda r: answer(r, has_examples(r) if order_number(r) < 22 else order_number(r) % 2), extra=EXAMPLES
    )
    (proposal,) = cli("optimize", "--json").json["proposals"]
    assert (proposal["verdict"], proposal["delta"]) == ("inconclusive", 0)
    refused = cli("proposals", "accept", proposal["id"])
    assert (refused.status, "--force" in refused.err) == (2, True)
    assert cli("proposals", "accept", proposal["id"], "--force").status == 0
    assert cli("proposals", "show", proposal["id"], "--json").json["history"][0]["forced"]


def test_errors_in_the_current_agents_arm_are_retried_and_make_it_invalid(shop, cli):
    def script(request):
        if order_number(request) >= 22 and order_number(request) % 3 == 0 and not has_examples(request):
            return 500, {"error": {"message": "down"}}, {"Retry-After": "0"}
        return needs_examples(request)

    shop(script, extra=EXAMPLES)
    result = cli("optimize", "--budget", 200, "--json")
    assert (result.status, result.json["proposals"][0]["verdict"]) == (3, "invalid")
    assert "Pass rate" not in cli("proposals", "show", result.json["proposals"][0]["id"]).out
    assert cli("sql", "SELECT count(*) AS n FROM episodes WHERE supersedes IS NOT NULL", "--json").json[0][
        "n"
    ]


def test_the_cost_limit_is_hard_and_needs_prices(shop, cli, folder):
    server = shop(extra=EXAMPLES)
    unpriced = cli("optimize", "--max-cost", 1.5)
    assert (unpriced.status, "prices" in unpriced.err, len(server.requests)) == (2, True, 1)
    server = shop(extra=EXAMPLES + PRICES, cases=shop_cases(holdout=80))
    assert "Allow about --max-cost" in cli("optimize", "--max-cost", 0.1).err
    server.requests.clear()
    result = cli("optimize", "--max-cost", 1.4)
    assert "Better by" in result.out, result
    assert len(server.requests) * 0.015 <= 1.4
    assert re.search(
        r"episodes will run, and cost about [\d.]+, .* before the cost passes 1\.4\.", result.err
    )
    total = re.search(r"Spent \d+ episodes, at a cost of ([\d.]+)\.\n", result.out)[1]
    assert float(total) == pytest.approx(len(server.requests) * 0.015, abs=0.005)


def test_guardrails_stop_a_patch_that_wins(shop, cli):
    def script(request):
        tokens = (100, 5) if has_examples(request) else (10, 5)
        return answer(request, has_examples(request) != (order_number(request) == 23), usage=tokens)

    cases = shop_cases()
    cases[23] |= {"must_pass": True, "tags": ["vip"]}
    cases[24] |= {"must_pass": True}
    limits = "  guardrails: {max_cost_increase: 0.5, max_latency_increase: 1000, tags: {vip: 0, even: 0}}\n"
    shop(script, cases=cases, extra=EXAMPLES + limits)
    (proposal,) = cli("optimize", "--json").json["proposals"]
    assert not proposal["passed"]
    found = cli("proposals", "show", proposal["id"], "--json").json["guardrails"]
    assert {g["name"]: g["ok"] for g in found} == {
        "cost": False, "latency": True, "tag vip": False, "tag even": True, "must-pass": False,
    }  # fmt: skip
    assert found[-1]["detail"] == "broke holdout-23"
    assert cli("proposals", "accept", proposal["id"]).status == 2


def test_cheaper_and_no_worse(shop, cli):
    settings = "  goal: cheaper\n  margin: 0.15\n  models: [tiny, small]\n"
    prices = (
        "prices: {scripted: {input: 9, output: 9}, small: {input: 3, output: 3}, tiny: {input: 1, "
        "output: 1}}\n"
    )
    shop(
        lambda r: answer(r, r["model"] != "tiny"),
        cases=shop_cases(holdout=40),
        extra=ONE_ROUND + settings + prices,
    )
    (proposal,) = cli("optimize", "--json").json["proposals"]
    assert (proposal["verdict"], proposal["passed"]) == ("equivalent", True)
    assert -0.15 < proposal["interval"][0] <= 0
    assert (
        '+  model: "small"   # keep this comment' in cli("proposals", "show", proposal["id"], "--patch").out
    )


def test_edits_that_fix_different_cases_are_combined(shop, cli):
    def script(request):
        rule = "When a tool can handle" in request["messages"][0]["content"]
        return answer(request, has_examples(request) if order_number(request) % 2 else rule)

    shop(script, cases=shop_cases(validation=20), extra=ONE_ROUND)
    (proposal,) = cli("optimize", "--budget", 260, "--json").json["proposals"]
    edits = cli("proposals", "show", proposal["id"], "--json").json["edits"]
    assert ({edit["kind"] for edit in edits}, proposal["delta"]) == ({"add_rule", "add_example"}, 1)


def test_later_rounds_prune_edits_that_earn_nothing(shop, cli):
    shop(extra="optimize: {rounds: 2, proposers: [examples, pruning]}\n")
    (proposal,) = cli("optimize", "--budget", 300, "--json").json["proposals"]
    edits = cli("proposals", "show", proposal["id"], "--json").json["edits"]
    assert [edit["kind"] for edit in edits] == ["add_example"]  # of the four that won the first round


def test_rejected_edits_are_not_proposed_again(optimized, cli):
    first = cli("proposals", "show", optimized, "--json").json["edits"]
    cli("proposals", "reject", optimized, "--reason", "too long")
    again = cli("optimize", "--json").json
    assert again["refused"]["it was rejected before"] >= len(first)
    second = cli("proposals", "show", again["proposals"][0]["id"], "--json").json
    assert not [edit for edit in second["edits"] if edit["value"] in [e["value"] for e in first]]
    assert second["cumulative_risk"] == 0.1
    assert "too long" in cli("proposals", "show", optimized).out


def test_a_worn_holdout_is_refused_whatever_its_cases_are_called(optimized, cli, folder, write):
    ledger = folder / "proposals/ledger.jsonl"
    look = json.loads(ledger.read_text())
    write("proposals/ledger.jsonl", [look | {"id": str(n)} for n in range(5)])
    renamed = [
        case | {"id": f"new-{n}", "input": case["input"].upper()} for n, case in enumerate(shop_cases())
    ]
    write("evals/shop.jsonl", renamed + shop_cases(0, 0, 2, start=100))
    refused = cli("optimize")
    assert (refused.status, "worn out: 24 of its 26" in refused.err) == (2, True)
    write("evals/shop.jsonl", renamed + shop_cases(0, 0, 20, start=100))
    assert cli("optimize", "--json").json["proposals"][0]["cases"] == 20
    assert cli("optimize", "--use-worn-holdout", "--json").json["proposals"][0]["cumulative_risk"] == 0.35
    assert json.loads(ledger.read_text().splitlines()[-1])["override"]


def test_too_few_cases_or_too_small_a_budget_are_refused_before_any_spend(shop, cli):
    server = shop(cases=shop_cases(holdout=4))
    assert "4 holdout" in cli("optimize").err
    shop()
    small = cli("optimize", "--budget", 20)
    assert (small.status, server.requests) == (2, [])
    least = int(small.err.partition("at least ")[2].partition(";")[0])
    assert cli("optimize", "--budget", least, "--json").json["candidates"] >= 1


def test_reflection_sees_imported_failures_and_feedback_but_no_held_out_case(shop, serve, cli, write, store):
    from ratchet.records import Score

    edits = [{"rule": "Always look the order up."}, {"rule": "Where is my order A0030?"}, {"rule": "x" * 900}]
    reflector = serve(lambda request: reply(f"Here you go:\n```json\n{json.dumps(edits)}\n```"))
    settings = f"  proposers: [reflection]\n  reflection: {{model: wise, base_url: {reflector.url}}}\n"
    shop(lambda r: answer(r, "look the order up" in r["messages"][0]["content"]), extra=ONE_ROUND + settings)

    def chat(text):
        return {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "No."}]}

    write("live.jsonl", [chat("My parcel is lost"), chat("WHERE is my  order A0030?")])
    assert cli("import", "live.jsonl", "--name", "live").status == 0
    complaint = Score("thumbs", False, reason="it never checked", source="feedback")
    store.write(scores=[(row["id"], complaint) for row in store.query("SELECT id FROM episodes")])
    result = cli("optimize", "--from", "live", "--json")
    asked = " ".join(map(last_user, reflector.requests))
    assert "My parcel is lost" in asked
    assert "it never checked" in asked
    assert "scorer: " in asked
    assert not any(f"A{n:04d}" in asked for n in range(12, 46))
    assert "1 matched held-out" in result.err
    assert "it contains validation or holdout text" in result.json["refused"]
    shown = cli("proposals", "show", result.json["proposals"][0]["id"], "--json").json
    assert (shown["verdict"], [edit["value"] for edit in shown["edits"]]) == ("better", [edits[0]["rule"]])


def test_an_outside_agent_gets_the_candidates_texts_and_parameters(cli, write, folder):
    write("my_agent.py", """
        def answer(text, prompt, params):
            terse = "answer alone" in prompt and params["temperature"] == 0.5
            return text[-4:] if terse else f"I think it is {text[-4:]}, probably"
    """)  # fmt: skip
    write("ratchet.yaml", """
        agent: {entry: "my_agent:answer", params: {temperature: 0.5}}
        suites: {echo: {cases: cases.jsonl}}
        optimize: {rounds: 1}
    """)  # fmt: skip
    write("cases.jsonl", [{"input": f"Repeat {n}", "expected": str(n)} for n in range(1000, 1050)])
    (proposal,) = cli("optimize", "--json").json["proposals"]
    assert (proposal["verdict"], proposal["delta"]) == ("better", 1)
    assert cli("proposals", "accept", proposal["id"]).status == 0
    assert "answer alone" in (folder / "prompts/system.md").read_text()
    assert cli("eval", "--json").json["pass_rate"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kill_at", [30, 75])  # in the race, and in the holdout
def test_a_killed_run_resumes_without_paying_twice(shop, cli, folder, kill_at):
    reached, killed = threading.Event(), threading.Event()

    def script(request):
        if len(server.requests) == kill_at:
            reached.set()
            killed.wait()
        return needs_examples(request)

    server = shop(script, extra=EXAMPLES)
    arguments = ["optimize", "--concurrency", "1", "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "ratchet", *arguments], stderr=subprocess.DEVNULL
    ) as process:
        while not reached.wait(0.1):
            assert process.poll() is None
        process.send_signal(signal.SIGKILL)
    killed.set()
    result = cli(*arguments)
    assert ("Resuming" in result.err, result.json["proposals"][0]["verdict"]) == (True, "better")
    assert len(server.requests) == result.json["episodes"] + 1  # the one that was in flight
    assert len((folder / "proposals/ledger.jsonl").read_text().splitlines()) == 1


def test_a_lower_bound_that_rounds_to_zero_is_put_in_words(optimized):
    proposal = proposals.load(Project.load(), optimized)
    barely = replace(proposal, trail=(dataclasses.replace(proposal.trail[-1], interval=(0.0002, 0.3)),))
    assert verdict_wording.headline(proposal).startswith("Better by at least +")
    assert verdict_wording.headline(barely).startswith(
        "Better, though perhaps only just, with 95% confidence."
    )


def test_a_model_that_ignores_its_prompt_gives_no_gain(shop, cli):
    shop(ignores_its_prompt(0), extra=ONE_ROUND)
    result = cli("optimize", "--concurrency", 1, "--budget", 70)
    assert (result.status, "Found nothing" in result.out) == (0, True)


def test_a_seed_fixes_the_order_of_the_episodes(shop, cli, folder):
    def requests():
        server = shop(ignores_its_prompt(1), extra=EXAMPLES)
        cli("optimize", "--concurrency", 1, "--seed", 3, "--budget", 70)
        shutil.rmtree(folder / ".ratchet")
        shutil.rmtree(folder / "proposals", ignore_errors=True)
        return server.requests

    assert requests() == requests()


def test_an_answer_that_breaks_the_scorer_gets_no_second_try(shop, cli, write, folder):
    server = shop(
        lambda r: reply("prose" if has_examples(r) and order_number(r) % 3 == 0 else "1"), extra=EXAMPLES
    )
    write("check.py", "def number(output):\n    return int(output) == 2\n")
    config = folder / "ratchet.yaml"
    config.write_text(
        config.read_text().replace("shop.jsonl}", "shop.jsonl, scorers: [{python: 'check.py:number'}]}")
    )
    result = cli("optimize")
    assert (result.status, "errored, so the candidates could not be judged" in result.err) == (3, True)
    assert len({json.dumps(request) for request in server.requests}) == len(server.requests)


def test_a_dear_model_does_not_break_the_cost_limit(shop, cli):
    prices = "prices: {scripted: {input: 100, output: 100}, large: {input: 3000, output: 3000}}\n"
    settings = "  proposers: [parameters]\n  models: [large]\n"
    server = shop(
        lambda request: answer(request, request["model"] == "large"), extra=ONE_ROUND + settings + prices
    )
    result = cli("optimize", "--max-cost", 0.5, "--json").json
    spent = sum(0.045 if request["model"] == "large" else 0.0015 for request in server.requests)
    assert 0.2 < spent <= 0.5
    assert result["cost"] == pytest.approx(spent)


def test_groups_are_called_groups_and_a_loss_by_case_is_pointed_out(shop, cli):
    cases = shop_cases(holdout=50)
    for case in cases[42:]:
        case["group"] = "large"
    shop(lambda r: answer(r, has_examples(r) == (order_number(r) < 42)), cases=cases, extra=EXAMPLES)
    said = cli("optimize", "--budget", 200).out
    assert "on 21 held-out groups" in said
    assert "Counted by case, it did worse" in said
    assert "Pass rate: 60.0% before, 40.0% after, on 50 cases" in said


def test_a_margin_that_the_holdout_cannot_show_is_refused_before_any_spend(shop, cli):
    server = shop(extra="optimize: {goal: cheaper, margin: 0.05, models: [small]}\n")
    assert ("that takes 62" in cli("optimize").err, server.requests) == (True, [])


def test_a_tie_by_pruning_does_not_use_the_holdout(optimized, cli, folder):
    cli("proposals", "accept", optimized)
    assert "goal: cheaper" in cli("optimize").out
    assert len((folder / "proposals/ledger.jsonl").read_text().splitlines()) == 1


def test_it_goes_on_once_an_outage_is_over(shop, cli, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "c0ffee-c0ffee-c0ffee")
    down = [(400, {"error": {"message": "no route for c0ffee-c0ffee-c0ffee"}})]
    shop(lambda request: down[0] if down else needs_examples(request), extra=EXAMPLES)
    outage = cli("optimize", "--budget", 70, "--json")
    assert (outage.status, "no route for" in outage.err) == (3, True)
    assert "c0ffee" not in outage.err + outage.out
    down.clear()
    assert cli("optimize", "--budget", 70, "--json").json["proposals"][0]["verdict"] == "better"


def test_a_judge_that_stumbles_is_asked_again_about_the_same_answer(shop, cli, folder):
    judged = set()

    def script(request):
        if request["model"] != "judge":
            return needs_examples(request)
        material = last_user(request)
        if material not in judged and order_number(request) % 5 == 0:
            judged.add(material)
            return reply("Let me think.")
        return reply(json.dumps({"verdict": "pass" if "find_order" in material else "fail"}))

    server = shop(script, extra=EXAMPLES)
    config = folder / "ratchet.yaml"
    judge = "shop.jsonl, judge_model: judge, scorers: [judge: Looks it up]}"
    config.write_text(config.read_text().replace("shop.jsonl}", judge))
    assert cli("optimize", "--budget", 200, "--json").json["proposals"][0]["verdict"] == "better"
    held_out = [json.dumps(r) for r in server.requests if r["model"] != "judge" and order_number(r) >= 22]
    assert len(held_out) == len(set(held_out))


@pytest.mark.parametrize("scorer", ["regex", "contains: {negate: true}"])
def test_a_pattern_or_a_banned_word_is_not_shown_as_an_answer(shop, cli, folder, scorer):
    cases = [case | {"expected": "ship+ed|probably", "expected_calls": None} for case in shop_cases()]
    server = shop(
        lambda request: reply("ship+ed|probably" * (scorer != "regex")), cases=cases, extra=EXAMPLES
    )
    config = folder / "ratchet.yaml"
    config.write_text(config.read_text().replace("shop.jsonl}", f"shop.jsonl, scorers: [{scorer}]}}"))
    assert "Found nothing" in cli("optimize", "--budget", 70).out
    assert server.requests and not any(map(has_examples, server.requests))


def test_conversations_that_open_alike_wear_apart():
    one, other = (Case("c", "Hello", turns=(turn,)) for turn in ("Cancel it", "Change it"))
    assert case_key(one) != case_key(other)
    asked = [Case("c", (Step("system", text), Step("user", "Hi"))) for text in ("Be brief.", "Be kind.")]
    assert case_key(asked[0]) == case_key(asked[1])


def test_evidence_is_plain_data_with_no_way_to_the_held_out_cases(shop, cli, folder, monkeypatch):
    given = []

    async def spy(evidence):
        given.append(evidence)
        return []

    monkeypatch.setattr("ratchet.optimizer.proposers.examples.propose", spy)
    shop(extra=EXAMPLES)
    cli("eval")  # so that the store holds episodes of every split
    cli("optimize")
    reachable = pickle.dumps(given).decode("latin-1")
    assert "A0003" in reachable
    held_out = [f"A{n:04d}" for n in range(12, 46)]
    ways = [str(folder), "shop.jsonl", "Project", "Store", "Suite", "Budget"]
    assert [text for text in held_out + ways if text in reachable] == []
