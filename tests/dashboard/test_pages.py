"""The pages, run in this process. test_browser.py has what needs a browser."""

import json
import re

import pytest

from ratchet.config import Project
from ratchet.dashboard import actions
from ratchet.dashboard.differences import differences
from ratchet.dashboard.visit import Site
from ratchet.evalsets.judges.sample import review_sample
from ratchet.records import Episode, Run, Score, Step, ToolCall
from ratchet.reporting.markup import tag
from ratchet.reporting.steps import as_text
from tests.dashboard.page import Page
from tests.dashboard.reviewed import write_judged
from tests.dashboard.traces import attempt


def test_only_tags_are_markup():
    assert tag("p", "<b>", tag("i", "&"), title='"') == '<p title="&quot;">&lt;b&gt;<i>&amp;</i></p>'
    assert tag("p", tag("i") + "<b>") == "<p>&lt;i&gt;&lt;/i&gt;&lt;b&gt;</p>"
    assert tag("p", 0, None, False, "\u202e") == "<p>0\\u202e</p>"


def test_indented_json_is_the_same_value():
    value = {"rows": [{"n": n, "é": "x" * 20} for n in range(5)], "empty": {}, "k" * 80: [[]]}
    assert json.loads(as_text(value)) == value
    assert '    {"n": 0, "é": "xxxxxxxxxxxxxxxxxxxx"},' in as_text(value).splitlines()


def test_a_failed_call_is_only_the_closest_try_at_a_missing_one():
    def tried(amount, error):
        call = ToolCall("refund", {"order": "A1", "amount": amount})
        return Step("assistant", calls=(call,)), Step("tool", name="refund", error=error)

    assert differences(attempt("e", "r", "c", True, steps=tried(9, "tool_error") + tried(5, None))) == []
    [found] = differences(attempt("e", "r", "c", False, steps=tried(9, "tool_error")))
    assert (found.failed, found.actual.step, found.expected.arguments["amount"]) == (True, 0, 5)


def test_empty_states_give_the_command_and_write_nothing(visit, folder):
    assert "ratchet import FILE" in visit("/").text
    assert "ratchet optimize" in visit("/proposals").text
    assert not list(folder.iterdir())


@pytest.mark.slow
def test_the_airline_traces(visit, cli, shared):
    cli("import", shared / "traces/tau-bench/gpt-4o-airline.json")
    overview = visit("/").text
    assert "Pass rate 42.0%" in overview
    assert "84 passed · 116 failed" in overview
    assert "Passes every time 20.0%" in overview
    assert "Cost an episode" not in overview
    tools = visit("/tools").text
    assert "73 errors in 1,164 tool calls" in tools
    assert "update_reservation_flights changes state 104 in 58 episodes 42 in 20 episodes" in tools
    assert "Why 116 episodes failed" in visit("/failures").text


@pytest.mark.slow
def test_a_published_comparison(visit, cli, shared):
    cli("import", shared / "paired/tau2_base_vs_sft.csv")
    text = visit("/compare?base=gpt-4.1&new=gpt-4.1-sft").text
    assert "Better: +20.7 points on 140 cases" in text
    assert "40 won and 11 lost" in text
    assert "5.704e-05" in text


@pytest.mark.slow
def test_filters_trends_and_changes(visit, store):
    day = 1_767_225_600.0  # 2026-01-01
    runs = [
        Run(name, name, suite="s", created_at=day + n, finished_at=day + n) for n, name in enumerate("ab")
    ]
    silent = (Step("user", "Refund it"), Step("assistant", "No."))
    episodes = [attempt(f"a{n}", "a", f"c{n}", n > 2, 9 if n <= 2 else 5, started_at=day) for n in range(6)]
    episodes += [attempt(f"b{n}", "b", f"c{n}", True, started_at=day + 86_400) for n in range(5)]
    episodes += [attempt("b5", "b", "c5", False, steps=silent, tags=("hard",), started_at=day + 86_400)]
    store.write(runs=runs, episodes=episodes)
    failures = visit("/failures")
    assert "Why 1 episode failed" in failures.text and "Gone since" not in failures.text  # it could be chance
    assert 'title="a: 0 of 6 episodes"' in failures.html
    assert "Why 4 episodes failed" in visit("/failures?suite=s").text
    assert "Why 3 episodes failed" in visit("/failures?run=all&until=2026-01-01").text
    assert "Why 1 episode failed" in visit("/failures?run=all&since=2026-01-02").text
    assert "Pass rate 0.0%" in visit("/?tag=hard").text
    assert "No episode matches" in visit("/?suite=other").text
    assert re.search("Broken 1 case.*Fixed 3 cases", visit("/compare").text)
    assert re.search("Before: a failed.*wrong amount.*After: b passed", visit("/compare?case=c0").text)
    pattern = re.search(r"pattern=(wrong_argument-\w+)", visit("/failures?run=a").html)[1]
    second = visit(f"/episodes?run=a&pattern={pattern}&id=a1")
    assert "2 of 3" in second.text
    assert re.search('id=a2"[^>]*>Next', second.html)
    assert "Another attempt at the case passed Open it in b" in visit("/episodes?id=a0").text


def test_invented_tools_do_not_bury_the_real_ones(visit, store):
    made_up = (
        Step("assistant", calls=(ToolCall("Refunder", {}),)),
        Step("tool", "No.", error="unknown_tool"),
    )
    episodes = [attempt("x", "r", "x", True), attempt("y", "r", "y", False, steps=made_up)]
    store.write(runs=[Run("r", kind="import")], episodes=episodes)
    text = visit("/tools").text
    assert "1 error in 2 tool calls" in text
    assert text.endswith("1 call to tools that do not exist: Refunder")
    assert "Refunder" not in text.partition("1 error")[2].removesuffix("Refunder")


def test_an_outage_makes_no_pattern_go(visit, store):
    runs = [Run(name, name, suite="s", created_at=n, finished_at=n) for n, name in enumerate("ab")]
    store.write(
        runs=runs,
        episodes=[attempt("x", "a", "c", False, 9), attempt("y", "b", "c", False, stop="provider_error")],
    )
    text = visit("/failures").text
    assert "too many to judge" in text
    assert "Gone since" not in text


def test_bad_addresses_and_files_get_a_message(visit, store, write):
    write("ratchet.yaml", "analysis: {topics_model: lexical}")
    store.write(
        runs=[Run("r", kind="import")], episodes=[attempt("e", "r", "c", False), Episode("bare", "r")]
    )
    for address, message in {
        "/?run=nope": "No single run is called 'nope'",
        "/?since=yesterday": "should be a date",
        "/episodes?page=-1": "should be a whole number",
        "/episodes?page=9": "Past the end",
        "/episodes?id=nope": "There is no episode 'nope'",
        "/episodes?id=e&step=4": "This episode has 4 steps",
        "/episodes?id=bare&at=7": "no steps were recorded",
        "/failures?pattern=nope": "None of these episodes",
        "/failures?pattern=unexplained": "1 unexplained failure",
        "/proposals?id=../x": "No single proposal",
        "/compare": "A comparison takes two runs",
        "/episodes?sort=luck": "should be request, outcome, steps, time, tokens, cost or when",
        "/episodes?issue=none": "There is no issue 'none'",
        "/review?queue=best": "should be random, ",
        "/review?queue=all&id=nope": "There is no episode 'nope'",
        "/review?queue=disputed": "no episode to review",
        "/review?queue=random&run=all": "A random sample is of one run",
        "/review?pattern=nope": "None of these episodes",
        "/review?topic=nope": "no such topic",
        "/review?tag=nope": "No episode matches",
        "/topics?tag=nope": "No episode matches",
        "/gate?id=../x": "No single result",
    }.items():
        assert message in visit(address).text
    write("ratchet.yaml", "agnet: {}")
    assert "Did you mean agent?" in visit("/").text


def test_a_label_changes_the_figures_and_a_comment_does_not(visit, store):
    store.write(runs=[Run("r", kind="import")], episodes=[attempt(e, "r", e, False, 9) for e in "xy"])
    assert "Pass rate 0.0%" in visit("/").text
    page = visit("/episodes?id=x")
    assert "Write a comment first" in page.click("Comment").text
    assert "Saved the comment" in page.click("Comment", comment="the reference is wrong").text
    assert store.episode("x").outcome == "failed"
    assert "for case x passed" in page.click("Label passed").text
    assert "Pass rate 50.0%" in visit("/").text
    comment = next(score for score in store.episode("x").scores if score.source == "feedback")
    assert comment == Score(
        "comment", reason="the reference is wrong", source="feedback", at=comment.at, author="ana"
    )


@pytest.mark.slow
def test_the_optimizers_runs_stay_out_of_the_figures(visit, shop, store):
    for address in ("/", "/?run=all"):
        assert "12 passed · 34 failed" in visit(address).text
    assert visit("/").html.count('class="dot"') == 1
    raced = [run.id for run in store.runs() if run.meta.get("stage") == "validation"]
    assert "measure no gain" in visit(f"/?run={raced[0]}").text
    compared = visit(f"/compare?base=before&new={raced[0]}").text
    assert "No verdict" in compared and "Invalid" not in compared
    assert "points" not in compared
    assert "failed held out" in visit("/episodes").text


@pytest.mark.slow
def test_a_read_only_dashboard_has_no_way_to_write(shop, folder, store):
    site = Site(folder, writable=False)
    for address in ("/proposals", f"/episodes?id={store.query('FROM episodes')[0]['id']}"):
        page = Page(site).visit(address)
        assert "--allow-writes" in page.text
        assert not page.buttons
    request = {
        "action": Page(Site(folder, writable=True)).visit(address).buttons["Label passed"],
        "typed": {"author": "ana"},
    }
    assert "read-only" in actions.perform(site, json.dumps(request).encode())["said"]


@pytest.mark.slow
def test_a_stale_proposal_is_refused_and_can_be_rejected(visit, shop, write, cli):
    page = visit("/proposals")
    write("prompts/system.md", "Edited since the page was drawn.")
    assert f"Proposal {shop} is stale" in page.click("Accept").text
    assert list(page.buttons) == ["Reject"]
    page.click("Reject", comment="too long")
    [decision] = cli("proposals", "show", shop, "--json").json["history"]
    assert (decision["status"], decision["reason"]) == ("rejected", "too long")


@pytest.mark.slow
def test_a_proposal_that_did_not_pass_needs_force(visit, shop, folder, cli):
    path = folder / "proposals" / shop / "proposal.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"verdict": "inconclusive"}))
    page = visit("/proposals")
    assert "Accept" not in page.buttons
    assert "by force" in page.click("Apply it though it did not pass").text
    assert cli("proposals", "show", shop, "--json").json["history"][0]["forced"]


@pytest.mark.slow
def test_adding_to_a_suite(visit, shop, store, folder):
    store.write(runs=[Run("live", kind="live")], episodes=[attempt("e", "live", "c", False, 9)])
    [suite] = Project.load(folder).config.suites
    page = visit("/episodes?id=e").click("Add to suite", suite=suite)
    added = folder / re.search(r"Added case \S+ to (\S+)\.", page.text)[1]
    assert json.loads(added.read_text())["split"] == "train"
    assert "has that case already" in page.click("Add to suite", suite=suite).text
    [held_out, *_] = store.query("SELECT id FROM episodes WHERE split = 'holdout' AND outcome = 'failed'")
    assert (
        "must stay out of train"
        in visit(f"/episodes?id={held_out['id']}").click("Add to suite", suite=suite).text
    )


def test_a_read_only_dashboard_shows_the_queues_and_writes_nothing(store, folder):
    write_judged(store, "old", count=4)
    write_judged(store, "new", lambda n: True, 4, at=2.0)
    review_sample(store, "old")
    before = set((store.folder / "reviews").iterdir())
    page = Page(Site(folder, writable=False))
    for address in ("/review?queue=all", "/review?queue=random", "/review?run=old&queue=random", "/blind"):
        assert "--allow-writes" in page.visit(address).text
        assert not page.buttons
    assert set((store.folder / "reviews").iterdir()) == before
