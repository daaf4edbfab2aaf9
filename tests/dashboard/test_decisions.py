"""In a browser: a decision acts on the proposal as the person saw it."""

import json
import re
import shutil
import subprocess

from playwright.sync_api import expect

from ratchet.records import Run
from tests.dashboard.traces import attempt
from tests.support.browser import IN_BROWSER, cells, drawn, follow, go, move

pytestmark = IN_BROWSER


def history(folder, proposal):
    return json.loads((folder / "proposals" / proposal / "proposal.json").read_text())["history"]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_double_click_decides_once(shop, start, folder):
    page = start("/proposals")
    assert page.locator(".diff").bounding_box()["y"] < button(page, "Accept").bounding_box()["y"]
    for name, status in (("Accept", "accepted"), ("Revert", "reverted")):
        button(page, name).dblclick()
        expect(page.locator("h1")).to_contain_text(status)
        drawn(page)
        page.mouse.down()  # a slow second click, after the page has been drawn again
        page.mouse.up()
        expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("Unless you reject it, its edits may be proposed again")).to_be_visible()
    move(page, "/")
    assert [decision["status"] for decision in history(folder, shop)] == ["accepted", "reverted"]


def test_an_old_tab_cannot_accept_what_was_rejected_and_a_long_reason_is_kept(shop, start, folder):
    settings, reason = (folder / "ratchet.yaml").read_text(), "It overfits. " * 100 + "The end."
    old = start("/proposals")
    new = go(old.context.new_page(), old.url)
    new.get_by_role("textbox").fill(reason)
    button(new, "Reject").click()
    expect(new.locator("h1")).to_contain_text("rejected")
    button(old, "Accept").click()
    expect(old.get_by_role("alert")).to_contain_text("has been rejected since you looked at it")
    assert [(d["status"], d["reason"]) for d in history(folder, shop)] == [("rejected", reason)]
    assert (folder / "ratchet.yaml").read_text() == settings


def test_a_patch_undone_with_git_can_be_accepted_again(shop, start, folder):
    page = start("/proposals")
    button(page, "Accept").click()
    expect(page.locator("h1")).to_contain_text("accepted")
    subprocess.run(["git", "apply", "-R", f"proposals/{shop}/change.patch"], check=True)
    move(page, page.url)
    expect(page.locator("h1")).to_contain_text("reverted")
    button(page, "Accept").click()
    expect(page.locator("h1")).to_contain_text("accepted")
    assert [decision["status"] for decision in history(folder, shop)] == ["accepted", "reverted", "accepted"]


def test_the_list_marks_stale_proposals_and_survives_a_damaged_one(shop, start, folder, write):
    shutil.copytree(folder / "proposals" / shop, folder / "proposals/cut")
    write("proposals/cut/proposal.json", '{"format": 1, "id"')
    page = start()
    follow(page, "See the failures")
    expect(page.get_by_role("link", name="See the patch")).to_be_visible()
    follow(page, "Changes")
    expect(page.locator(".notice.warn")).to_contain_text("proposals/cut/proposal.json is damaged")
    expect(page.locator("tbody .badge")).to_have_text(["passed", "open"])
    write("prompts/system.md", "Edited since the test.")
    move(page, page.url)
    expect(page.locator("tbody .badge")).to_have_text(["passed", "open", "stale"])
    follow(page, "Stale")
    expect(button(page, "Accept")).to_be_disabled()


def test_a_proposal_that_did_not_pass_leads_with_that(shop, start, folder):
    path = folder / "proposals" / shop / "proposal.json"
    broken = [{"name": "cost", "ok": False, "detail": "it doubled"}]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"guardrails": broken}))
    page = start("/changes")
    assert cells(page)[0].startswith("Blocked: the cost guardrail failed")
    follow(page, "Blocked")
    expect(page.locator("h1")).to_contain_text("did not pass")
    expect(page.locator(".verdict.bad")).to_have_text(re.compile("^Blocked: .* Overall it was better"))
    expect(page.locator(".badge.good, .notice.good")).to_have_count(0)
    expect(button(page, "Accept")).to_be_disabled()


def test_a_stale_proposal_is_not_green_in_its_report(shop, start, folder, write, cli):
    write("prompts/system.md", "Edited since the test.")
    cli("proposals", "show", shop, "--html", "report.html")
    report = start("/changes").context.new_page()
    report.set_content((folder / "report.html").read_text())
    expect(report.locator(".verdict.warn")).to_have_text(re.compile("^Stale: "))
    expect(report.locator(".notice.good")).to_have_count(0)


def test_compare_gives_the_commands_verdict_and_shows_slices(start, store, cli):
    for at, run in enumerate(("old", "new"), 1):
        episodes = [
            attempt(f"{run}{n}", run, f"c{n}", (n < 10) == (run == "old"), tags=("billing",) * (n < 10))
            for n in range(50)
        ]
        store.write(runs=[Run(run, run, suite="s", created_at=at, finished_at=at)], episodes=episodes)
    page = start("/compare")
    assert page.locator(".verdict").inner_text() in " ".join(cli("compare", "old", "new").out.split())
    expect(page.get_by_role("figure", name="Slices")).to_contain_text("billing, clearly worse")
    expect(page.locator(".card", has_text="Broken 10 cases")).to_contain_text("Refund order A1 for case c0")
