"""`optimize --backtest`, in a folder that holds only logs."""

import json
import re
import shutil

import pytest

import ratchet
from ratchet.config import Project
from ratchet.recorder.store.store import Store
from ratchet.splits import conversation_split
from tests.support import auditor, desk
from tests.support.apis import any_api, says
from tests.support.server import ScriptedServer, reply

PRICES = "prices:\n  desk-large: {input: 100, output: 100}\n"
ON_LOGS = ("optimize", "--backtest", "logs")


@pytest.fixture(scope="module")
def audited_once(tmp_path_factory):
    folder, server = tmp_path_factory.mktemp("audited"), ScriptedServer(desk.script)
    (folder / "logs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in desk.logs(45)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", server.url)
        ratchet.import_traces(folder / "logs.jsonl", folder=folder)
        ratchet.audit(model="desk-large", folder=folder)
    server.close()
    return folder


@pytest.fixture
def audited(audited_once, folder, server):
    shutil.copytree(audited_once, folder, dirs_exist_ok=True)


def orders_by_split(folder):
    store = Store(Project.load(folder, required=False))
    found = {"train": set(), "validation": set(), "holdout": set()}
    for episode in store.run_episodes(store.run("logs").id):
        found[conversation_split(episode)] |= orders_in(episode.input)
    return found


def orders_in(value):
    return set(re.findall(r"(?<=order )1\d{3}\b", json.dumps(value)))


def suggesting(*rules):
    def model(steps, tools):
        if "JSON list of changes" in steps[-1].content:
            return says(json.dumps([{"rule": rule} for rule in rules]))
        return desk.model(steps, tools)

    return any_api(model)


def test_logs_alone_lead_to_a_proposal_with_a_verdict(audited, cli, server, folder):
    result = cli(*ON_LOGS, "--json")
    (proposal,) = result.json["proposals"]
    assert (result.status, proposal["verdict"], proposal["passed"]) == (0, "better", True)
    assert "take at most about" in result.err
    home = folder / "proposals" / proposal["id"]
    new = (home / "system.md").read_text()
    assert desk.FIX in new and desk.LAZY not in new and "{value_1}" in new and "Ann Lee" not in new
    assert f"+- {desk.FIX}" in (home / "change.patch").read_text()
    assert len((folder / "proposals/ledger.jsonl").read_text().splitlines()) == 1

    orders = orders_by_split(folder)
    to_the_proposer = [r for r in server.requests if not r.get("tools") and "END OF THE" not in json.dumps(r)]
    to_the_proposer += [r for r in server.requests if "JSON list of changes" in json.dumps(r)]
    assert set() < orders_in(to_the_proposer) <= orders["train"]
    to_the_agent = [request for request in server.requests if request.get("tools")]
    held_out = [r["messages"][0]["content"] for r in to_the_agent if orders_in(r) & orders["holdout"]]
    assert not any(desk.LAZY in prompt or "{value" in prompt for prompt in held_out)
    assert 2 * sum(desk.FIX in prompt for prompt in held_out) == len(held_out) > 0

    assert "system.md" in cli("proposals", "show", proposal["id"]).out
    assert cli("proposals", "list", "--json").json[0]["stale"] is None
    accepted = cli("proposals", "accept", proposal["id"]).out
    assert "change.patch to your own prompt" in accepted and "fixed text" not in accepted
    assert cli("backtest", "logs", "--prompt", home / "system.md").status == 0


def test_the_project_s_own_prompt_is_edited_if_the_logs_hold_it(audited, cli, write, folder):
    source = f'raise SystemExit("the agent ran")\nPROMPT = """{desk.PROMPT}"""\n'
    app = write("app.py", source)
    write("ratchet.yaml", "agent: {entry: 'app.py:run', intercept: true, prompts: {desk: 'app.py:PROMPT'}}\n")
    (proposal,) = ratchet.optimize(backtest="logs").proposals
    assert proposal.passed and "+++ b/app.py" in proposal.diff and app.read_text() == source
    app.write_text(source.replace("Acme", "Apex"))
    assert "the prompt desk changed" in cli("proposals", "accept", proposal.id).err
    app.write_text(source)
    assert cli("proposals", "accept", proposal.id).status == 0
    assert desk.FIX in app.read_text() and "{name}" in app.read_text()
    assert cli("proposals", "revert", proposal.id).status == 0 and app.read_text() == source


def test_doing_less_or_quoting_a_user_is_never_proposed(audited, cli, server, folder):
    order = min(orders_by_split(folder)["train"])
    server.script = suggesting(desk.LAZY, f"{desk.FIX} As in: Please cancel order {order}.")
    found = cli(*ON_LOGS, "--json").json
    assert not found["proposals"] and found["candidates"] > 0
    assert any("quotes traffic" in reason for reason in found["refused"])
    assert not (folder / "proposals/ledger.jsonl").exists()


def test_a_rejected_edit_is_not_proposed_again(audited, cli):
    (proposal,) = cli(*ON_LOGS, "--json").json["proposals"]
    assert cli("proposals", "reject", proposal["id"]).status == 0
    assert "it was rejected before" in cli(*ON_LOGS, "--json").json["refused"]


def test_it_needs_faults_to_learn_from_which_a_detector_can_give(imported, cli, server):
    imported(desk.logs(45))
    refused = cli(*ON_LOGS)
    assert refused.status == 2 and "ratchet audit logs" in refused.err and not server.requests
    (proposal,) = cli(*ON_LOGS, "--detector", "checks.py:cancels_shipped", "--json").json["proposals"]
    assert proposal["passed"]


def test_it_keeps_to_the_cost_cap(audited, cli, write, server):
    write("ratchet.yaml", PRICES)
    refused = cli(*ON_LOGS, "--max-cost", 0.5)
    assert refused.status == 2 and "episode" not in refused.err and not server.requests
    enough = re.search(r"Allow about --max-cost ([\d.]+);", refused.err)[1]
    assert "The cost limit covers" in cli(*ON_LOGS, "--max-cost", enough).err
    server.requests.clear()
    found = cli(*ON_LOGS, "--max-cost", 60, "--json").json
    assert found["proposals"] and found["cost"] == pytest.approx(len(server.requests) * 0.0015)


def test_after_an_outage_it_goes_on_without_paying_twice(audited, cli, server):
    gone = 404, {"error": {"message": "The model does not exist."}}
    server.script = lambda request: gone if len(server.requests) > 30 else desk.script(request)
    stopped = cli(*ON_LOGS, "--concurrency", 1)
    assert stopped.status == 3 and "goes on from here" in stopped.err
    answered, server.script = server.requests[:30], desk.script
    server.requests.clear()
    assert cli(*ON_LOGS, "--json").json["proposals"][0]["passed"]
    assert not any(request in answered for request in server.requests)


def test_too_few_conversations_are_refused(imported, cli, server):
    imported(desk.logs(6))
    refused = cli(*ON_LOGS)
    assert refused.status == 2 and "Import more" in refused.err


@pytest.mark.parametrize("outage_in", ["race", "test"])
def test_a_failed_reflection_is_asked_again_on_resuming_or_else_owned_up_to(
    audited, cli, server, folder, outage_in
):
    def is_reflection(request):
        return "JSON list of changes" in json.dumps(request)

    def script(request):
        is_down = request.get("tools") and (
            outage_in == "race" or (folder / "proposals/ledger.jsonl").exists()
        )
        if is_down or is_reflection(request):
            return 404 if is_down else 400, {"error": {"message": "The model does not exist."}}
        if auditor.is_grouping(request):
            pattern = {"title": "Cancels what has shipped", "question": "Did it?", "findings": [1, 2]}
            return reply(json.dumps({"patterns": [pattern]}))
        if request.get("tools"):  # it takes the stock rule to heart
            return desk.script(json.loads(json.dumps(request).replace("Avoid this mistake:", desk.FIX)))
        return desk.script(request)

    server.script = script
    stopped = cli(*ON_LOGS)
    assert stopped.status == 3 and "Reflection failed" in stopped.err
    server.script = desk.script
    server.requests.clear()
    resumed, is_asked = cli(*ON_LOGS, "--json"), outage_in == "race"
    assert any(map(is_reflection, server.requests)) == ("Reflection asks" in resumed.err) == is_asked
    assert ("went on without it" in resumed.err) != is_asked
    assert resumed.json["proposals"][0]["passed"] == is_asked


def test_the_date_of_one_day_s_logs_is_pointed_out(imported, cli, server):
    imported([desk.conversation(n, desk.PROMPT.replace("{date}", "2026-12-30")) for n in range(45)])
    (proposal,) = ratchet.optimize(backtest="logs", detectors=["checks.py:cancels_shipped"]).proposals
    for verb in ("show", "accept"):
        assert "has 2026-12-30 as fixed text" in " ".join(cli("proposals", verb, proposal.id).out.split())


def test_a_run_given_as_a_suite_leads_to_the_right_command(audited, cli):
    for command in (("optimize", "logs"), ("optimize",)):
        assert "ratchet optimize --backtest logs" in cli(*command).err
    assert "ratchet init" in cli("optimize", "other").err
