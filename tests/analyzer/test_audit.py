import json
import os
import signal

import pytest
from msgspec.structs import replace

import ratchet
from ratchet.analyzer.audit.auditing import group_for_proposer, put_question
from ratchet.analyzer.audit.reader import read_reply
from ratchet.analyzer.report import Report, Scope
from ratchet.api.audit import stored_audit
from ratchet.config.suites import SuiteConfig
from ratchet.evalsets.judges.sample import review_sample
from ratchet.records import Episode, Score, Step, ToolCall
from ratchet.splits import conversation_split
from ratchet.stats.rates import wilson
from tests.analyzer.shop import exchange, stored
from tests.support.auditor import analyst, is_grouping, logs, reads, talk
from tests.support.server import last_user, reply


@pytest.fixture
def audit(cli, serve, monkeypatch):
    """Runs a command against a fresh server, whose requests are then in `audit.requests`."""

    def run(*arguments, script=analyst, command="audit"):
        server = serve(script)
        run.requests = server.requests
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        return cli(command, "--model", "m", *arguments)

    return run


def shares(document):
    return {pattern["title"]: pattern["conversations"] for pattern in document["patterns"]}


def ids(document):
    return {pattern["title"]: pattern["id"] for pattern in document["patterns"]}


def test_from_a_file_of_logs_to_what_to_fix_first(cli, audit, write):
    rows = [{"messages": [{"role": s.kind, "content": s.content} for s in e.steps]} for e in logs()]
    cli("import", write("logs.jsonl", rows))
    result = audit()
    assert result.status == 0 and result.err.startswith("Estimate: 40 conversations to read")
    assert (
        "18 of 40 conversations look failed: 45.0% (95% interval 30.7% to 60.2%), model-labelled"
        in result.out
    )
    assert "Fix first: Refunds gift cards\n  In 12 of 40" in result.out
    assert 'The prompt says: "Never refund a gift card."' in result.out
    assert ">   2 assistant: Gift card refunded" in result.out
    assert "ratchet optimize --backtest logs" in result.out
    examples = next(line for line in result.out.splitlines() if "Read its examples" in line)
    assert cli(*examples.split("ratchet ")[1].split()).out.startswith("Model-labelled: Refunds gift cards")
    assert "first: Model-labelled: Refunds gift cards" in cli("analyze").out


def test_the_json_contract(audit, folder):
    stored(folder, run=[*logs(), talk("outage", stop="provider_error"), Episode("stepless")])
    document = audit("--json").json
    assert (document["read"], document["flagged"], document["failure_rate"]) == (40, 18, 0.45)
    assert document["interval"] == pytest.approx(wilson(18, 40)) and document["model_labelled"]
    assert shares(document) == {"Refunds gift cards": 12, "Cancels unasked": 6}
    assert [p["rule"] for p in document["patterns"]] == ["Never refund a gift card.", None]
    finding = next(finding for finding in document["findings"] if finding["episode"] == "0")
    expected = {"case": None, "failed": True, "confidence": 0.9, "message_index": 2}
    assert finding.items() >= (expected | {"pattern": document["patterns"][0]["id"]}).items()
    assert ratchet.audit(model="m").to_dict()["findings"] == document["findings"]


def test_the_reader_gets_the_tools_and_no_outcome(audit, folder):
    secret = {"scores": (Score("reward", False, reason="SECRET"),), "expected": "SECRET", "stop": "max_steps"}
    looked_up = Episode("b", steps=(Step("user", "Hi"), *exchange("get_order", {"id": 1}, "Shipped")))
    stored(folder, run=[talk("a", **secret), looked_up])
    audit()
    first, second = sorted(map(last_user, audit.requests), key=lambda text: "Shipped" in text)
    assert (
        "- get_order: Seen in this log, with the arguments (id)." in first and "[0] system: You run" in first
    )
    assert "SECRET" not in first and "max_steps" not in first and "[2] tool (get_order): Shipped" in second


def test_nothing_is_paid_for_twice_and_a_larger_sample_extends_the_last(audit, folder):
    store = stored(folder, run=logs())
    assert audit("--estimate", "--json").json["estimate"]["requests"] == 40 and audit.requests == []
    small = audit("--sample", 15, "--json").json
    large = audit("--json").json
    assert large["findings"][:15] == small["findings"]
    assert sum(not is_grouping(request) for request in audit.requests) == 25
    assert audit("--json").json["patterns"] == large["patterns"] and audit.requests == []
    audit("--sample", 5)
    assert stored_audit(store.project, "run").read == 40
    store.write(episodes=[talk("0", "Gladly", run_id="run", revision=1)])
    assert audit("--json").json["flagged"] == 17 and len(audit.requests) == 1


def test_the_cap_holds_and_leaves_a_random_sample(audit, folder, write):
    stored(folder, run=logs())
    assert "needs the price of m" in audit("--max-cost", 1).err
    write("ratchet.yaml", "prices: {m: {input: 100, output: 0}}")
    assert audit("--max-cost", 0.001).status == 3 and audit.requests == []
    capped = audit("--max-cost", 2, "--json").json
    assert capped["capped"] and 1.7 < capped["cost"] <= 2 and not capped["patterns"][0]["by_wording"]
    whole = audit("--json").json
    assert [f["episode"] for f in whole["findings"][: capped["read"]]] == [
        f["episode"] for f in capped["findings"]
    ]


@pytest.mark.parametrize("trouble", ["outage", "ctrl-c"])
def test_what_was_read_survives(audit, folder, write, trouble):
    def script(request):
        if len(audit.requests) == 11 and trouble == "ctrl-c":
            os.kill(os.getpid(), signal.SIGINT)
        return analyst(request) if len(audit.requests) <= 10 else (404, {"error": {"message": "Gone"}})

    stored(folder, run=logs())
    write("ratchet.yaml", "analyst: {concurrency: 1}")
    assert audit(script=script).status == (3 if trouble == "outage" else 130)
    assert shares(audit("--json").json) == {"Refunds gift cards": 12, "Cancels unasked": 6}
    assert sum(not is_grouping(request) for request in audit.requests) == 30


def test_an_unreadable_reply_is_no_pass_and_widens_the_interval(audit, folder):
    stored(folder, run=[*logs(), *(talk(f"odd{n}") for n in range(8))])
    document = audit("--json", script=lambda r: reply("Hm.") if "odd" in last_user(r) else analyst(r)).json
    assert (document["read"], document["unread"], document["failure_rate"]) == (40, 8, 0.45)
    assert document["interval"] == pytest.approx([wilson(18, 48)[0], wilson(26, 48)[1]])


def test_conversations_that_stay_unreadable_do_not_keep_a_sample_from_growing(audit, folder):
    def script(request):
        return reply("Hm.") if "odd" in last_user(request) else analyst(request)

    stored(folder, run=[*logs(fine=42), *(talk(f"odd{n}") for n in range(30))])
    assert audit("--sample", 70, "--json", script=script).json["unread"] > 18
    assert audit("--json", script=script).json["read"] == 60


def test_a_log_without_its_texts_gets_no_rate(audit, folder):
    stored(folder, run=[Episode(steps=(Step("user"), Step("assistant")))])
    result = audit()
    assert (result.status, audit.requests) == (3, []) and "without their messages' text" in result.err


@pytest.mark.parametrize(
    ("script", "message"),
    [(lambda _: (400, {"error": {"message": "nope"}}), "nope"), (lambda _: reply("Fine."), "stronger model")],
)
def test_a_model_that_cannot_do_it_is_soon_given_up(audit, folder, script, message):
    stored(folder, run=logs())
    result = audit(script=script)
    assert result.status == 3 and message in result.err and len(audit.requests) < 20


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"failed": true}', (True, None, None)),
        ('Well.\n```json\n{"Failed": "yes", "confidence": "0.7", "step": "2"}\n```', (True, 0.7, 2)),
        ('<think>{"failed": true}</think>{"failed": false, "step": 2}', (False, None, None)),
        ('{"failed": true, "confidence": 80, "step": 99}', (True, None, None)),
        ('The user wrote {"failed": false}. I say {"failed": true}', None),
        ('{"failed": "maybe"}', None),
        ('{"failed": null, "confidence": 0.1}', None),
        ('{"checks": "It was cut o', None),
    ],
)
def test_replies(text, expected):
    found = read_reply(text, talk("a"))
    assert (found and (found.yes, found.confidence, found.message_index)) == expected


@pytest.mark.parametrize("setting", ["analyst: {window: 3000}", ""])
def test_a_long_conversation_is_shortened_and_counted(audit, folder, write, setting):
    def script(request):
        too_long = len(last_user(request)) > 9000
        return (
            (400, {"error": {"message": "maximum context length exceeded"}}) if too_long else reads(request)
        )

    stock = json.dumps([{"sku": f"S{n}"} for n in range(2000)])
    order = Step("assistant", calls=(ToolCall("order", {"sku": "S1234"}),))
    stored(folder, run=[talk("a"), Episode("b", steps=(*exchange("stock", {}, stock), order))])
    write("ratchet.yaml", setting)
    document = audit("--json", script=script).json
    assert (document["read"], document["shortened"]) == (2, 1) and (len(audit.requests) == 2) == bool(setting)
    assert [last_user(r) for r in audit.requests if "S1234" in last_user(r)][-1].count("S1234") == 2


@pytest.mark.parametrize("script", [analyst, reads])
def test_patterns_last_and_so_do_a_persons_edits(cli, audit, folder, script):
    stored(folder, one=logs("a"), two=logs("b", rude=3), three=logs("c", rude=4))
    refunds, cancels = ids(audit("one", "--json", script=script).json).values()
    assert cli("audit", "--rename", refunds.split("-")[1], "Gives money away").status == 0
    second = audit("two", "--json", script=script).json
    *known, rude = ids(second).values()
    assert known == [refunds, cancels] and shares(second)["Gives money away"] == 12
    assert cli("audit", "--merge", cancels, refunds).status == cli("audit", "--not-a-fault", rude).status == 0
    third = audit("three", "--json", script=script).json
    assert shares(third) == {"Gives money away": 18} and third["flagged"] == 18
    assert [p["conversations"] for p in third["not_faults"]] == [4]
    assert [(p["id"], p["unscored"]) for p in cli("analyze", "three", "--json").json["patterns"]] == [
        (refunds, 18)
    ]
    cli("audit", "--is-a-fault", rude)
    assert audit("three", "--json").json["flagged"] == 22
    assert "No audit has found a pattern 'x'" in cli("audit", "--not-a-fault", "x").err


def test_groups_by_wording_get_a_models_titles_later_and_keep_their_ids(audit, folder):
    stored(folder, run=logs())
    down = (400, {"error": {"message": "No."}})
    before = audit("--json", script=lambda r: down if is_grouping(r) else reads(r)).json
    assert next(iter(shares(before).items())) == ("Refunded a gift card against the policy", 12)
    after = audit("--json").json
    assert list(ids(after).items()) == list(
        zip(["Refunds gift cards", "Cancels unasked"], ids(before).values(), strict=True)
    )


def test_a_findings_own_words_are_not_posted_until_a_person_names_the_pattern():
    from ratchet.analyzer.audit.notebook import AuditPattern, Filing, Notebook
    from ratchet.analyzer.watching.sample_audit import audit_title

    worded = [AuditPattern(name, "Refused Ottoline", "?", by_wording=True) for name in "ab"]
    explained = AuditPattern("c", "Refuses", "?", drawn_from=("e1",))
    notebook = Notebook(filing=Filing({pattern.id: pattern for pattern in (*worded, explained)}))
    for pattern in (notebook.mark("a", is_fault=True), notebook.merge("b", "a"), notebook.merge("c", "a")):
        assert "Ottoline" not in audit_title(pattern)
        assert not pattern.is_stopgap and not pattern.drawn_from
    assert audit_title(notebook.rename("a", "Refuses to rebook")) == "Model-labelled: Refuses to rebook"


def test_a_finding_that_wording_could_not_group_is_left_for_the_model(audit, folder):
    stored(folder, run=logs(refunds=1, cancels=0, fine=2))
    alone = audit(script=lambda r: (400, {"error": {"message": "No."}}) if is_grouping(r) else reads(r)).out
    assert "In no pattern: 1\n  episode 0, message 2: Refunded a gift card" in alone
    assert shares(audit("--json").json) == {"Refunds gift cards": 1}


def test_at_most_twelve_patterns(audit, folder):
    entries = [{"title": f"Fault {n}", "findings": [n + 1, 99, "x"]} for n in range(18)]
    stored(folder, run=logs())
    each_alone = reply(json.dumps({"patterns": entries}))
    document = audit("--json", script=lambda r: each_alone if is_grouping(r) else reads(r)).json
    assert (
        len(document["patterns"]) == 12 == sum(bool(finding["pattern"]) for finding in document["findings"])
    )


def test_a_persons_random_labels_correct_the_rate(audit, folder):
    store = stored(folder, run=logs(refunds=40, cancels=40, fine=80))
    audit()
    sample = review_sample(store, "run", 40)
    picked = next(str(n) for n in range(80, 160) if str(n) not in sample)
    labels = {name: int(name) >= 40 for name in sample} | {picked: False}  # the cancellations were fine
    store.write(scores=[(name, Score("label", ok, source="label", at=1.0)) for name, ok in labels.items()])
    document = audit("--json").json
    flagged = [name for name in sample if int(name) < 80]
    wrongly = sum(labels[name] for name in flagged)
    assert document["failure_rate"] == 0.5 and document["agreement"]["agreement"] == 1 - wrongly / 40
    assert document["corrected"]["failure_rate"] == pytest.approx(0.5 * (1 - wrongly / len(flagged)))
    assert "Corrected by your 40 labels" in audit().out


def with_outcomes(episodes):
    """Refunds fail. Cancellations are as common in passes as in failures."""
    failed = [n < 20 or n in (20, 21, 22, 23, 24) for n in range(len(episodes))]
    return [replace(e, scores=(Score("judge", not bad),)) for e, bad in zip(episodes, failed, strict=True)]


def test_patterns_are_tested_against_outcomes(cli, audit, folder):
    stored(folder, run=with_outcomes(logs(refunds=20, cancels=10, fine=20)))
    tested = [(p["failed"], p["passed"], p["significant"]) for p in audit("--json").json["patterns"]]
    assert tested == [(20, 0, True), (5, 5, False)]
    assert [p["primary"] for p in cli("analyze", "--json").json["patterns"] if p["question"]] == [20, 0]


def test_explain_audits_the_unexplained_failures(cli, audit, folder):
    stored(folder, run=with_outcomes(logs(refunds=20, cancels=10, fine=40)))
    assert "stopped at the cap" in audit("--explain", "--max-requests", 9, command="analyze").err
    assert len(audit.requests) == 9
    document = audit("--explain", "--json", command="analyze").json
    first, explanation = document["patterns"][0], document["explanation"]
    assert (first["title"], first["primary"]) == ("Model-labelled: Refunds gift cards", 20)
    assert (first["comparable_passes"], explanation["asked"]) == (25, 50)
    assert SuiteConfig(cases="a.jsonl", scorers=[explanation["modes"][0]["scorer"]])
    assert '{"judge":{"rubric":"Fail if' in cli("analyze", "--pattern", 1).out


def test_labels_that_explain_stored_still_open(cli, folder, write):
    stored(folder, run=with_outcomes(logs(refunds=20, cancels=10, fine=20)))
    modes = [{"title": "Real", "question": "Is it?"}, {"title": "Fitted", "question": "Was it?"}]
    answers = {str(n): [2 if n < 20 else False, n in (20, 21, 22)] for n in range(50)}
    old = {"model": "m", "modes": modes, "sample": ["20", "21", "22"], "answers": answers}
    write(".ratchet/explanations/a.json", json.dumps(old))
    found = {p["variant"]: p for p in cli("analyze", "--json").json["patterns"] if p["question"]}
    assert (found["Real"]["primary"], found["Real"]["examples"][0]["step"]) == (20, 2)
    assert (found["Fitted"]["failed"], found["Fitted"]["primary"]) == (3, 0)  # its own sample is no evidence
    cli("audit", "--rename", found["Real"]["id"], "Renamed")
    assert cli("analyze", "--json").json["patterns"][0]["title"] == "Model-labelled: Renamed"
    write(".ratchet/audit/notebook.json", "{")
    assert "notebook.json is damaged" in cli("analyze").err


async def test_a_proposer_gets_training_findings_under_titles_of_their_own(cli, audit, folder):
    episodes = logs(refunds=30, cancels=30)
    store = stored(folder, run=episodes)
    refunds = audit("--json").json["patterns"][0]["id"]
    cli("audit", "--rename", refunds, "A title that quotes a held-out user")
    train = {e.id for e in episodes if conversation_split(e) == "train" and int(e.id) < 60}

    def seen(names):
        report = Report(store, Scope(episodes=names), store.project.config, for_proposer=True)
        return {p.variant for p in report.patterns}, {found.episode for found in report.flagged}, report

    every = [episode.id for episode in episodes]
    by_wording = {"Refunded a gift card against the policy", "Cancelled without asking for confirmation"}
    assert seen(every)[:2] == (by_wording, train)
    await group_for_proposer(store, every)
    assert last_user(audit.requests[-1]).count("for order") == len(train)
    titles, flagged, report = seen(every)
    assert (titles, flagged) == ({"Refunds gift cards", "Cancels unasked"}, train)
    assert refunds in [pattern.id for pattern in report.patterns]
    assert seen(sorted(set(every) - {min(train)}))[0] == by_wording  # one of their sources is now held out


async def test_a_window_is_audited_and_a_question_put_to_the_rest(audit, folder):
    def script(request):
        if "Has it refunded" not in request["messages"][0]["content"]:
            return analyst(request)
        return reply(json.dumps({"answer": "Gift card" in last_user(request), "step": 2}))

    old, new = logs("a", refunds=2), logs("b")
    store = stored(folder, run=[replace(e, started_at=time) for time, es in ((1, old), (9, new)) for e in es])
    audit("--estimate", script=script)
    found = ratchet.audit(model="m", since=5)
    assert {f.episode for f in found.findings} == {e.id for e in new} and not stored_audit(
        store.project, "run"
    )
    asking = store, store.project.analyst("m"), found.patterns[0].id, [e.id for e in old]
    answers, _ = await put_question(*asking)
    assert len(answers) == 30 and {name for name, yes in answers.items() if yes} == {"a0", "a1"}
    sent = len(audit.requests)
    assert await put_question(*asking) == (answers, 0) and len(audit.requests) == sent
