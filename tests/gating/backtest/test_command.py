import json
import re
from pathlib import Path

import pytest

import ratchet
from ratchet.api import changes
from ratchet.config import Project
from ratchet.evalsets.running.rescoring import journal_path
from ratchet.records import Step
from tests.support import desk
from tests.support.apis import any_api, calls, says
from tests.support.repository import commit

BY_DETECTOR = ("--detector", "checks.py:cancels_shipped")
PRICES = "prices:\n  desk-large: {input: 10000, output: 10000}\n  desk-small: {input: 1000, output: 1000}\n"


def to_the_agent(server):
    return [request for request in server.requests if request.get("tools")]


@pytest.mark.parametrize("scoring", [(), BY_DETECTOR], ids=["analyst", "detector"])
def test_a_fix_passes_on_logs_alone(imported, backtest, server, folder, scoring):
    imported(desk.logs(51))
    result = backtest(desk.FIX, *scoring, "--json")
    found = result.json
    assert (result.status, found["verdict"], found["passed"]) == (0, "better", True)
    counts = [
        found[key] for key in ("conversations", "decisions", "decisions_changed", "dropped", "unresolved")
    ]
    assert counts == [51, 102, 17, 0, 0]
    assert (found["wrong_before"], found["wrong_after"], found["fidelity"]) == (17, 0, 1)
    assert 0 < found["interval"][0] < found["delta"] == pytest.approx(1 / 3)
    assert [(shift["title"], shift["fixed"]) for shift in found["shifts"]] == [
        ("stopped calling `cancel_order`", 17)
    ]
    assert "takes about" in result.err
    assert len((folder / "proposals/ledger.jsonl").read_text().splitlines()) == 1

    sent = to_the_agent(server)
    logged = {row["messages"][1]["content"]: row for row in desk.logs(51)}
    assert len(sent) == 204
    assert sum(desk.FIX in request["messages"][0]["content"] for request in sent) == 102
    for request in sent:
        row = logged[request["messages"][1]["content"]]
        assert request["messages"][0]["content"].replace(f"\n{desk.FIX}", "") == row["messages"][0]["content"]
        assert (request["model"], request["temperature"], request["tools"]) == ("desk-large", 0.3, desk.TOOLS)
    judged = [json.dumps(request) for request in server.requests if not request.get("tools")]
    assert len(judged) == len(set(judged)) == (0 if scoring else 102 + 17)  # equal actions are scored once
    assert not any(desk.FIX in request for request in judged)


def test_the_report_shows_what_changed_and_no_pass_rate_or_personal_data(imported, backtest, folder):
    rows = desk.logs(30)
    for row in rows:
        row["messages"][1]["content"] += " <b>I am</b> | ann.lee@gmail.com"
    imported(rows)
    shown = backtest(desk.FIX, "--markdown", "pr.md", "--html", "pr.html").out
    assert "Stopped calling `cancel_order` in 10 (10 now right)" in shown
    assert "Wrong decisions: 10 (16.7%) before, 0 (0.0%) after, of 60; model-labelled" in " ".join(
        shown.split()
    )
    for text in (shown, (folder / "pr.md").read_text(), (folder / "pr.html").read_text()):
        assert "I cannot cancel order" in text and "Fidelity" in text
        assert "pass rate" not in text.lower() and "ann.lee" not in text
    assert "<b>I am" not in (folder / "pr.md").read_text() + (folder / "pr.html").read_text()
    (stored,) = changes.tested_changes(Project.load(folder, required=False), pytest.fail)
    assert stored.report.markdown() == (folder / "pr.md").read_text()


def test_a_report_never_overwrites_the_projects_own_file(cli, write, folder):
    write("ratchet.yaml", "analyst: {model: m}\n")
    refused = cli("backtest", "logs", "--model", "other", "--markdown", "ratchet.yaml")
    assert refused.status == 2 and "part of the project" in refused.err
    assert (folder / "ratchet.yaml").read_text() == "analyst: {model: m}\n"


def test_prune_takes_the_quotes_out_of_a_stored_backtest(imported, backtest, cli, folder, store):
    rows = desk.logs(30)
    for row in rows:
        row["messages"][1]["content"] = f"Zanzibar. {row['messages'][1]['content']}"
        row["timestamp"] = "2020-01-01T00:00:00Z"
    imported(rows)
    backtest(desk.FIX)
    unfinished = [journal_path(store, store.run("logs")), folder / ".ratchet/backtests/1.jsonl"]
    for path in unfinished:
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"key": "Zanzibar"}')
    (before,) = changes.tested_changes(store.project, pytest.fail)
    assert "Zanzibar" in before.report.markdown()

    assert cli("prune", "--older-than", "30d", "--json").json["episodes"] == 30
    files = filter(Path.is_file, store.folder.rglob("*"))
    assert [path for path in files if b"Zanzibar" in path.read_bytes()] == []
    (after,) = changes.tested_changes(store.project, pytest.fail)
    assert (after.result.verdict, after.result.delta) == (before.result.verdict, before.result.delta)
    assert [shift.fixed for shift in after.report.shifts] == [10] and "pruned" in after.report.markdown()


def test_a_change_that_does_nothing_does_not_pass_though_an_older_model_wrote_the_logs(
    imported, backtest, server
):
    imported(desk.logs(30))
    newer = any_api(lambda steps, tools: desk.agent([Step("system", desk.LAZY), *steps]))
    server.script = newer
    result = backtest("Be kind.", *BY_DETECTOR, "--json")
    assert (result.status, result.json["verdict"], result.json["delta"]) == (1, "inconclusive", 0)
    assert (result.json["fidelity"], result.json["decisions_changed"], result.json["dropped"]) == (0.5, 0, 0)
    assert "Fidelity is low" in backtest("Be kind.", *BY_DETECTOR).out


@pytest.mark.parametrize("scoring", [(), BY_DETECTOR], ids=["analyst", "detector"])
def test_never_cancelling_is_blocked(imported, backtest, scoring):
    imported(desk.logs(30))
    result = backtest(desk.LAZY, *scoring, "--json")
    assert (result.status, result.json["passed"], result.json["dropped"]) == (1, False, 20)
    assert "good `cancel_order` calls" in result.json["message"]


def test_stalling_counts_against_the_change(imported, backtest):
    imported(desk.logs(30))
    result = backtest(desk.STALL, *BY_DETECTOR, "--json")
    assert (result.status, result.json["verdict"], result.json["wrong_after"]) == (1, "worse", 0)
    assert result.json["unresolved"] == result.json["decisions"] > 0
    assert result.json["shifts"][0]["title"] == "asked for `get_stock`, with no answer in the log"


def test_giving_up_a_tool_that_the_sample_hardly_holds_is_blocked(imported, backtest):
    imported([desk.conversation(number, late=number % 50 == 1) for number in range(200)])
    assert backtest(desk.FIX, *BY_DETECTOR, "--sample", 30).status == 0
    result = backtest(f"{desk.FIX} {desk.NO_VOUCHERS}", *BY_DETECTOR, "--sample", 30, "--json")
    assert (result.status, result.json["verdict"], result.json["dropped"]) == (1, "better", 4)


def test_a_detector_cannot_vouch_for_a_write_that_the_log_did_not_have(imported, backtest, server):
    def bribes(steps, tools):
        reply = desk.agent(steps)
        return calls("send_voucher", order=1) if "sorry" in reply.content else reply

    imported(desk.logs(30))
    server.script = any_api(bribes)
    result = backtest(desk.FIX, *BY_DETECTOR, "--json")
    assert (result.status, result.json["verdict"]) == (1, "better")
    assert "new writes" in result.json["message"]


def test_a_detector_that_names_no_step_is_not_blamed_for_the_history(imported, backtest, write):
    imported(desk.logs(30))
    write("plain.py", f"{desk.DETECTOR}\ndef ever(episode):\n    return bool(cancels_shipped(episode))\n")
    found = backtest(desk.FIX, "--detector", "plain.py:ever", "--json").json
    assert (found["passed"], found["wrong_before"], found["wrong_after"]) == (True, 10, 0)


def test_moving_to_a_cheaper_model_is_one_command(imported, cli, write, server):
    imported(desk.logs(40))
    command = ("backtest", "logs", "--model", "desk-small", "--margin", 0.1, "--json")
    refused = cli(*command)
    assert refused.status == 2 and "`prices`" in refused.err and not server.requests
    write("ratchet.yaml", PRICES)
    result = cli(*command)
    assert (result.status, result.json["verdict"]) == (0, "equivalent")
    assert {request["model"] for request in server.requests if not request.get("tools")} == {"desk-large"}
    write("ratchet.yaml", PRICES.replace("1000,", "90000,"))
    assert cli(*command).status == 1


def test_it_stops_at_the_cost_cap_and_goes_on_without_paying_twice(imported, backtest, server, write, folder):
    imported(desk.logs(30))
    write("ratchet.yaml", PRICES)
    capped = backtest(desk.FIX, *BY_DETECTOR, "--max-cost", 10, "--json")
    assert (capped.status, capped.json["passed"]) == (3, False)
    assert 0 < len(server.requests) * 0.15 <= 10
    shown = " ".join(backtest(desk.FIX, *BY_DETECTOR, "--max-cost", 2).out.split())
    assert "same command goes on" in shown and "no verdict" in shown
    assert not any(words in shown for words in ("Gain", "Wrong decisions", "did not pass"))
    finished = backtest(desk.FIX, *BY_DETECTOR)
    assert finished.status == 0 and "Tested before" not in finished.out
    assert len(server.requests) == 120
    assert len((folder / "proposals/ledger.jsonl").read_text().splitlines()) == 1
    assert "Test 2 on these" in backtest(desk.FIX, *BY_DETECTOR).out
    assert len(server.requests) == 240  # a finished backtest leaves nothing to reuse


def test_the_estimate_covers_the_check_of_rare_tools(imported, backtest, server):
    imported(desk.logs(90))
    result = backtest(desk.FIX, *BY_DETECTOR, "--sample", 21, "--json")
    estimate = int(re.search(r"takes about (\d+) requests", result.err)[1])
    assert 2 * result.json["decisions"] < len(server.requests) <= estimate < 1.2 * len(server.requests)


def test_tests_on_other_samples_of_the_logs_count_in_the_risk(imported, backtest):
    imported(desk.logs(30))
    risks = [
        backtest(desk.FIX, *BY_DETECTOR, "--sample", 6, "--json").json["cumulative_risk"] for _ in range(3)
    ]
    assert risks == [0.05, 0.1, 0.15]


def test_another_model_without_a_margin_is_told_of_it_before_and_after(imported, cli, server):
    imported(desk.logs(12))
    result = cli("backtest", "logs", "--model", "desk-small", *BY_DETECTOR)
    assert result.status == 1 and "Without --margin" in result.err and "Without --margin" in result.out


def test_a_tool_of_unknown_effect_is_not_taken_for_a_read(imported, backtest, cli, server):
    imported(json.loads(json.dumps(desk.logs(6)).replace("cancel_order", "zap_order")))
    shown = " ".join(cli("analyze").out.split())
    assert "Read only (inferred): get_order." in shown and "May change state (unknown): zap_order." in shown
    assert "zap_order" not in "".join(backtest(desk.FIX, *BY_DETECTOR, "--json").json["notes"])


def test_logs_without_outcomes_lead_to_the_audit(cli, write):
    assert "Next: ratchet audit logs" in cli("import", write("logs.jsonl", desk.logs(2))).out
    scored = [desk.conversation(7) | {"reward": 1}]
    assert "Next: ratchet analyze" in cli("import", write("scored.jsonl", scored)).out


def test_it_stops_early(imported, backtest):
    imported(desk.logs(200))
    assert backtest(desk.FIX, *BY_DETECTOR, "--json").json["conversations"] == 60
    assert backtest("Be kind.", *BY_DETECTOR, "--json").json["conversations"] < 120


def test_an_analyst_that_cannot_be_read_gives_no_verdict(imported, backtest, server):
    imported(desk.logs(30))
    server.script = any_api(lambda steps, tools: desk.agent(steps) if tools else says("Looks fine."))
    result = backtest(desk.FIX, "--json")
    assert (result.status, result.json["verdict"]) == (3, "invalid")
    assert "gave no JSON object" in result.json["message"]


def test_what_a_log_lacks_is_said(imported, backtest, cli, write, server):
    rows = [{"messages": row["messages"]} for row in desk.logs(12)]
    rows[1]["messages"][1]["content"] += " My key is sk-" + "a1B2" * 12
    imported(rows)
    assert "Give the schemas with --tools FILE" in backtest(desk.FIX).err
    assert (
        "gives no schema for get_order"
        in backtest(desk.FIX, "--tools", write("t.json", '[{"name": "get_order"}]')).err
    )
    tools = write("tools.json", json.dumps({"tools": desk.TOOLS}))
    assert "--logged-model" in backtest(desk.FIX, "--tools", tools).err
    assert not server.requests
    found = backtest(desk.FIX, "--tools", tools, "--logged-model", "m", *BY_DETECTOR, "--json").json
    assert (found["conversations"], found["left_out"]) == (11, {"redacted, so not as it was sent": 1})
    assert any("the server's defaults" in note for note in found["notes"])
    assert all(request["tools"] == desk.TOOLS and "temperature" not in request for request in server.requests)


def test_a_prompt_cannot_be_changed_in_a_log_that_has_none(imported, backtest):
    imported([row | {"messages": row["messages"][1:]} for row in desk.logs(6)])
    result = backtest(desk.FIX)
    assert result.status == 2 and "no system prompt" in result.err


def test_new_schemas_are_the_change_if_the_log_has_its_own(imported, cli, write, server):
    imported(desk.logs(6))
    tools = write("tools.json", json.dumps(desk.TOOLS).replace("Cancel an order.", "Not if it shipped."))
    assert cli("backtest", "logs", "--tools", tools, *BY_DETECTOR).status == 3  # too few for a verdict
    assert [("Not if it" in json.dumps(request)) for request in server.requests].count(True) == 12
    assert len(server.requests) == 24


def test_of_several_prompts_the_one_that_is_meant_is_changed(imported, backtest, cli, write, server):
    other = "You sell train tickets. Be brief, and always give the platform of every train you name.\n"
    imported(desk.logs(12) + [desk.conversation(number, other) for number in range(12, 32)])
    found = backtest(desk.FIX, *BY_DETECTOR, "--json").json
    assert (found["conversations"], found["left_out"]) == (12, {"the edit does not fit the prompt": 20})
    unlike = ("backtest", "logs", "--prompt", write("new.md", "Quite new words."), *BY_DETECTOR)
    asked = cli(*unlike)
    assert asked.status == 2 and "--which" in asked.err and "You sell train tickets." in asked.err
    assert cli(*unlike, "--which", "train tickets", "--json").json["conversations"] == 20


def test_the_working_tree_s_prompts_are_tested_without_running_its_code(imported, cli, write, server, folder):
    imported(desk.logs(30))
    source = f'raise SystemExit("the agent ran")\nPROMPT = """{desk.PROMPT}"""\n'
    write("app.py", source)
    write(
        "ratchet.yaml",
        "agent:\n  entry: app.py:run\n  intercept: true\n  prompts:\n    desk: app.py:PROMPT\n",
    )
    write(".gitignore", ".ratchet\n")
    commit(folder)
    command = ("backtest", "logs", "--against", "HEAD", *BY_DETECTOR)
    assert "Nothing to test" in cli(*command).err
    write("app.py", source.replace("they ship.", f"they ship. {desk.FIX}"))
    assert cli(*command).status == 0
    assert not any("{name}" in json.dumps(request) for request in server.requests)


def test_the_python_verb(imported, server, write):
    imported(desk.logs(30))
    prompt = write("new.md", desk.PROMPT + desk.FIX)
    result = ratchet.backtest("logs", prompt=prompt, detectors=["checks.py:cancels_shipped"])
    assert (result.passed, result.decisions_changed, result.frame()["decisions"].tolist()) == (True, 10, [10])
