"""From logs to a fix that held, in headless Chromium. The analyst is scripted: this tests the plumbing."""

import re
import threading

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import ratchet
from ratchet.analyzer.watching.alerts import Alert
from ratchet.analyzer.watching.follow_ups import FollowUp
from ratchet.analyzer.watching.watch_file import WatchRecord, save_watch
from ratchet.evalsets.judges.reviewing import save_label
from ratchet.recorder.store.reviews import label_verdicts
from ratchet.records import Run, Score
from ratchet.stats.association import Share
from tests.dashboard.reviewed import human_scores, write_traffic
from tests.support import auditor, desk
from tests.support.browser import IN_BROWSER, cells, click, drawn, follow, move, press

pytestmark = IN_BROWSER


@pytest.fixture
def logs(start, store, write, serve):
    """logs() stores 40 conversations, 12 with a refund and 6 with a cancellation, and gives the analyst."""

    def write_logs(script=auditor.analyst, episodes=None):
        server = serve(script)
        settings = f"analyst: {{model: m, base_url: '{server.url}', concurrency: 1}}\n"
        write("ratchet.yaml", settings + "prices: {m: {input: 10, output: 0}}")
        episodes = [replace(episode, run_id="logs") for episode in episodes or auditor.logs()]
        store.write(runs=[Run("logs", "my logs", "import")], episodes=episodes)
        return server

    return write_logs


def shown(page):
    return re.search(r"About order (\d+)", page.locator(".step.user").inner_text())[1]


def test_logs_alone_lead_to_an_audit_whose_cost_is_shown_first(start, logs):
    released = threading.Event()
    analyst = logs(lambda request: released.wait(300) and auditor.analyst(request))
    page = start()
    expect(page.locator(".road")).to_contain_text("ratchet optimize --backtest 'my logs'")
    follow(page, "Audit these logs")
    expect(page.locator(".notice.info")).to_contain_text(
        re.compile(r"40 conversations to read.* a cost of about 0\.\d+.* sent to 127\.0\.0\.1")
    )
    page.get_by_label("Stop at a cost of").fill("a lot")
    click(page, "Start the audit")
    expect(page.get_by_role("alert")).to_contain_text("should be a number above 0")
    assert analyst.requests == []

    page.get_by_label("Stop at a cost of").fill("1")
    click(page, "Start the audit")
    expect(page.locator(".running")).to_contain_text("Auditing my logs: read 0 of 40")
    released.set()
    expect(page.locator("h1")).to_have_text("m read 40 of 40 conversations")  # by itself
    expect(page.locator(".stat").first).to_contain_text("Look failed (model-labelled)45.0%18 of 40 read")
    assert cells(page)[:2] == ["Refunds gift cards The prompt says: “Never refund a gift card.”", "12"]
    assert len(analyst.requests) == 41
    follow(page, "12", exact=True)
    expect(page.locator("h1")).to_have_text("12 episodes")


def test_an_audit_keeps_to_its_cap_can_be_stopped_and_says_why_it_ended(start, logs):
    released = threading.Event()
    analyst = logs(lambda request: released.wait(300) and auditor.analyst(request))
    page = start("/audit")
    click(page, "Start the audit")
    click(page, "Stop")
    released.set()
    expect(page.locator(".notice.warn")).to_contain_text("You stopped it")
    expect(page.locator(".notice.info")).to_contain_text("39 conversations to read (1 were read before)")
    drawn(page)
    page.get_by_label("Stop at a cost of").fill("0.1")
    click(page, "Start the audit")
    expect(page.locator(".notice.warn")).to_contain_text("It stopped at the cost cap")
    expect(page.locator("h1")).to_have_text("m read 10 of 40 conversations")  # a reply costs 0.01
    drawn(page)
    analyst.script = lambda request: (404, {"error": {"message": "There is no such model."}})
    follow(page, "Read more")
    click(page, "Start the audit")
    expect(page.locator(".notice.warn")).to_contain_text("There is no such model")


def test_one_key_confirms_or_rejects_a_finding_at_its_step(start, logs, store):
    logs()
    ratchet.audit()
    page = start()
    follow(page, "Check the findings")
    first = shown(page)
    expect(page.locator(".step.fault .finding")).to_contain_text(re.compile(f"model-labelled.*order {first}"))
    press(page, "y")
    second = shown(page)
    page.keyboard.type("cIt was asked to")
    page.keyboard.press("Escape")
    press(page, "n")
    assert label_verdicts(store) == {first: False, second: True}
    [(_, _, reason)] = human_scores(store, second)
    assert reason.startswith("It was asked to (Rejected the model-labelled finding: ")
    expect(page.locator(".progress")).to_contain_text("2 of 18 labelled")

    move(page, "/review?queue=random")  # whose labels check the model, so they must not follow it
    click(page, "Draw a random sample")
    move(page, f"/review?queue=random&id={next(n for n in '012' if n not in (first, second))}")
    assert "model-labelled" not in page.inner_text(".r main").lower()
    press(page, "y")
    assert len(label_verdicts(store)) == 2


def test_rejecting_a_finding_does_not_overrule_a_scorer(start, logs, store):
    logs(episodes=[auditor.talk("1", "Go away", scores=(Score("reward", False),))])
    ratchet.audit()
    page = start("/review?audit=flagged")
    click(page, "No, not this fault")
    assert store.episode("1").outcome == "failed"
    expect(page.locator(".entry").first).to_contain_text("Rejected the model-labelled finding")


def test_a_pattern_is_a_share_of_what_was_read_and_checking_it_keeps_its_rank(start, logs, store):
    logs(episodes=auditor.logs(refunds=60, cancels=40, fine=100))
    found = ratchet.audit(sample=100)
    refunds = [one.episode for one in found.findings if one.pattern == found.patterns[0].id]
    for place, name in enumerate(refunds):
        save_label(store, name, place < 2, author="ana")
    page = start("/failures")
    assert cells(page) == [
        "Model-labelled: Refunds gift cards",
        f"{len(refunds)} {len(refunds)}% of 100 read",
    ]
    move(page, "/")
    expect(page.locator(".notice.bad h3")).to_have_text("Model-labelled: Refunds gift cards")


def test_a_pattern_can_be_renamed_dismissed_and_merged(start, logs):
    logs()
    ratchet.audit()
    page = start("/audit")

    def edit():
        page.get_by_text("Rename it, merge it").click()

    follow(page, "Cancels unasked")
    edit()
    page.get_by_label("Title").fill("Acts <b>alone</b>")
    press(page, "Enter")
    expect(page.locator("h1")).to_have_text("Model-labelled: Acts <b>alone</b>")
    edit()
    click(page, "Not a fault")
    pattern = page.url
    move(page, "/audit")
    expect(page.locator(".stat").first).to_contain_text("30.0%")
    expect(page.locator("table", has_text="Marked as not a fault")).to_contain_text("Acts <b>alone</b>")
    move(page, pattern)
    click(page, "Count it as a fault again")
    edit()
    click(page, "Merge for good")
    expect(page.get_by_role("alert")).to_contain_text("Choose the pattern")
    edit()
    page.get_by_label("The same mistake as").select_option(label="Refunds gift cards")
    click(page, "Merge for good")
    expect(page.locator("h1")).to_have_text("Model-labelled: Refunds gift cards")
    expect(page.locator("h2")).to_have_text("18 episodes with it")


def test_a_backtest_shows_before_and_after_side_by_side(start, cli, write, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", serve(desk.script).url)
    cli("import", write("logs.jsonl", desk.logs(30)))
    page = start("/changes")
    expect(page.locator(".empty")).to_contain_text("ratchet backtest logs --prompt")
    assert "suite" not in page.inner_text(".r main")
    assert cli("backtest", "logs", "--prompt", write("new.md", f"{desk.PROMPT}{desk.FIX}\n")).status == 0
    expect(page.locator("h1")).to_have_text("1 tested change")  # by itself
    follow(page, "Better")
    expect(page.locator("dl")).to_contain_text("model-labelled")
    expect(page.locator(".diff .good")).to_contain_text(desk.FIX)
    before, after = page.locator("details[open] .pair").first.locator(".step").all()
    expect(before).to_contain_text(re.compile("Before.*cancel_order.*Wrong"))
    expect(after).to_contain_text(re.compile("After.*I cannot cancel"))
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    follow(page, "Open the conversation")
    expect(page.locator(".step.focus")).to_contain_text("cancel_order")


def test_a_watchs_alerts_and_whether_a_patch_held(shop, start, store, folder, write):
    write_traffic(store, 16)
    page = start("/watch")
    expect(page.locator(".empty")).to_contain_text("ratchet watch live")
    lasting = Alert("tool", "look_up", "Errors", Share(2, 16), Share(0, 90), 1.0, example="live-8")
    held = FollowUp(shop, "pattern", "Guesses", 1.0, "fell", Share(30, 100), Share(2, 100))
    ended = replace(lasting, title="Old errors", ended=2.0)
    save_watch(folder, WatchRecord("live", "live", None, 3600, 3.0, [ended, lasting], [held]))
    expect(page.locator("h1")).to_have_text("1 alert in live")  # by itself
    expect(page.locator(".notice.good")).to_contain_text(re.compile("It held.*no controlled test"))
    follow(page, "See the patch")
    click(page, "Accept")
    expect(page.get_by_text("It held.")).to_be_visible()
    follow(page, "Overview")
    expect(page.get_by_role("alert")).to_have_text([re.compile("Errors: 2 of 16 calls")])
    follow(page, "Open the example")
    expect(page.locator(".pane")).to_contain_text("Answer 8")
    write(".ratchet/watch.json", "{")
    expect(move(page, "/").locator(".r main")).to_contain_text(re.compile("watch.json is damaged.*Pass rate"))
