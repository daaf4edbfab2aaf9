import json

from ratchet.splits import conversation_split
from tests.analyzer.shop import stored
from tests.support.auditor import analyst, logs


def test_a_brief_holds_training_evidence_and_nothing_held_out(optimized, cli, folder):
    cli("proposals", "reject", optimized, "--reason", "too many examples")
    cli("eval")
    found = cli("brief", "--out", "brief", "--json").json
    assert (found["episodes"], found["failed"], found["spent"]) == (12, 9, 0)
    pages = {
        str(p.relative_to(folder / "brief")): p.read_text()
        for p in (folder / "brief").rglob("*")
        if p.is_file()
    }
    assert not any(
        f"A{n:04d}" in text or f"holdout-{n}" in text for n in range(12, 46) for text in pages.values()
    )
    assert "cannot stop you from reading the case file" in pages["README.md"]
    assert "traces/001.md" in pages["README.md"]
    assert "The most similar pass" in pages["traces/009.md"]
    assert "too many examples" in pages["tried.md"]
    assert "ratchet gate --validation" in pages["SKILL.md"]
    assert {json.loads(line)["split"] for line in pages["episodes.jsonl"].splitlines()} == {"train"}


def test_it_runs_what_is_missing_and_overwrites_only_a_brief(shop, cli, folder):
    server = shop()
    refused = cli("brief", "--out", "prompts")
    assert (refused.status, "is not a brief" in refused.err, server.requests) == (2, True, [])
    assert "nothing to learn from" in cli("brief", "--out", "b", "--budget", 0).err
    assert cli("brief", "--out", "b", "--budget", 5, "--json").json["episodes"] == 5
    assert cli("brief", "--out", "b", "--json").json["episodes"] == len(server.requests) == 12


def test_an_eval_named_with_from_counts_once(shop, cli):
    shop()
    cli("eval", "--name", "a")
    assert cli("brief", "--out", "b", "--from", "a", "--json").json["episodes"] == 12


def test_the_audits_findings_reach_a_brief_and_regression_cases(shop, cli, folder):
    shop().script = analyst
    traffic = logs(refunds=20)
    stored(folder, live=traffic)
    pattern = cli("audit", "live", "--json").json["patterns"][0]["id"]
    cli("brief", "--out", "b", "--from", "live", "--budget", 0)
    assert "### Model-labelled: Refunds gift cards" in (folder / "b/README.md").read_text()
    pages = "".join(page.read_text() for page in (folder / "b/traces").iterdir())
    shown = {e.id for e in traffic if f"for order {e.id}." in pages}
    assert shown == {e.id for e in traffic[:26] if conversation_split(e) == "train"}
    assert "What the audit found, at message 2 (model-labelled)" in pages
    cli("cases", "add", "live", "--pattern", pattern)
    (added,) = folder.rglob("*regressions*.jsonl")
    cases = [json.loads(line) for line in added.read_text().splitlines()]
    assert len(cases) == 20 and not any("Gift card refunded" in str(case.get("expected")) for case in cases)
