"""A new project, as `init` writes it, against a strict reasoning model."""

import json
import re
from pathlib import Path

import openai.types.shared.chat_model as known_models
import pytest

from ratchet.config import Project
from tests.support.hosted import hosted
from tests.support.server import last_user, reply

STRICT = (
    "refuses sampling",
    "refuses max_tokens",
    "tools only in responses",
    "strict order",
    "thinks first",
    "thinking only in total",
)
RULE = "Look up every order that is mentioned."


def model(request):
    """Judge, reflection model and an agent that looks an order up only once its prompt has the rule."""
    messages, asked = request["messages"], last_user(request)
    if "You grade" in messages[0]["content"]:
        return reply('<think>fail?</think>{"reason": "Polite.", "verdict": "pass"}')
    if "You improve" in messages[0]["content"]:
        return reply(f'<think>{{"rule": "Be rude."}}</think>{json.dumps([{"rule": RULE}])}')
    if asked == "Call ping.":
        return reply(None, ("ping", {}))
    if RULE in messages[0]["content"] and messages[-1]["role"] == "user":
        return reply(None, ("order_status", {"order_id": re.search(r"A\d+", asked)[0]}))
    return reply("Gladly.")


def add_settings(folder, text):
    with (folder / "ratchet.yaml").open("a") as file:
        file.write(text)


@pytest.mark.parametrize("template", ["starter", "travel"])
def test_a_template_names_a_model_with_no_announced_shutdown(cli, folder, template):
    cli("init", "--template", template)
    current, _, deprecated = Path(known_models.__file__).read_text().partition("Deprecated values")
    if not deprecated:
        pytest.skip("this version of the SDK does not list deprecated models")
    name = f'"{Project.load(folder).config.agent.model}"'
    assert name not in deprecated
    assert name in current


@pytest.mark.parametrize("template", ["starter", "travel", "assistant"])
def test_doctor_passes_each_template(cli, serve, template):
    cli("init", "--template", template, "--model", "thinker", "--base-url", serve(hosted(model, *STRICT)).url)
    done = cli("doctor")
    assert done.status == 0, done.out


def test_eval_with_a_judge_and_optimize_with_reflection(cli, serve, folder, write, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", serve(hosted(model, *STRICT)).url)
    cli("init")
    add_settings(folder, "    scorers: [calls, {judge: The answer is polite.}]\n")
    run = cli("eval", "--json")
    assert (run.status, run.json["episodes"], run.json["errored"]) == (0, 6, 0)
    add_settings(folder, "optimize: {rounds: 1, proposers: [reflection], reflection: {model: wise}}\n")
    splits = ["train"] * 6 + ["validation"] * 6 + ["holdout"] * 20
    cases = [
        {
            "input": f"Where is A{n}?",
            "expected_calls": [{"name": "order_status", "arguments": {"order_id": f"A{n}"}}],
            "split": split,
        }
        for n, split in enumerate(splits, 100)
    ]
    write("evals/support.jsonl", cases)
    done = cli("optimize", "--json")
    assert done.status == 0, done.err
    proposal = cli("proposals", "show", done.json["proposals"][0]["id"]).out
    assert RULE in proposal
    assert "rude" not in proposal


def test_a_reflection_that_is_cut_off_is_warned_of(cli, serve, folder, write):
    cli("init", "--base-url", serve(hosted(model, *STRICT)).url)
    add_settings(
        folder, "optimize: {proposers: [reflection], reflection: {model: m, params: {max_tokens: 600}}}\n"
    )
    write("evals/support.jsonl", [{"input": f"Where is A{n}?", "expected": "shipped"} for n in range(40)])
    assert "raise max_tokens under optimize.reflection.params" in cli("optimize").err


def test_the_cost_limit_counts_thinking(cli, serve, folder):
    server = serve(hosted(model, "thinking only in total"))
    cli("init", "--model", "m", "--base-url", server.url)
    add_settings(folder, "prices: {m: {input: 1, output: 10}}\n")
    assert (cli("eval", "--max-cost", "0.01").status, len(server.requests)) == (3, 1)


def test_doctor_tries_every_model_and_names_the_setting(cli, serve, write):
    strict = hosted(model, *STRICT)
    server = serve(
        lambda request: (404, {"error": "no such model"}) if request["model"] == "gone" else strict(request)
    )
    judge = {"rubric": "Polite.", "model": "grader", "params": {"temperature": 0}}
    settings = {
        "agent": {"model": "m", "base_url": server.url, "params": {"max_tokens": 96}},
        "suites": {"s": {"cases": "c.jsonl", "scorers": [{"judge": judge}], "user_model": "gone"}},
        "optimize": {"reflection": {"model": "wise", "params": {"top_p": 1}}},
    }
    write("ratchet.yaml", json.dumps(settings))
    write("c.jsonl", [{"input": "Hi", "user": "Ask for a refund."}])
    done = cli("doctor", "--json")
    problems = {
        check["name"]: check["detail"] for check in done.json["checks"] if check["status"] == "problem"
    }
    assert (done.status, len(problems)) == (2, 4)
    assert "agent.params.max_tokens" in problems["model m"]
    assert "suites.s.user_model" in problems["user gone"]
    assert "suites.s.scorers.judge.params.temperature" in problems["judge grader"]
    assert "optimize.reflection.params.top_p" in problems["reflection wise"]
