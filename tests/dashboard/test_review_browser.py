"""The review queue, in headless Chromium."""

import json
import re
from contextlib import contextmanager

from msgspec.structs import replace
from playwright.sync_api import expect

from ratchet.evalsets.judges.reviewing import save_label
from ratchet.evalsets.judges.sample import review_sample
from ratchet.recorder.store.reviews import label_verdicts
from ratchet.records import Run, Step
from tests.dashboard.reviewed import conversation, human_scores, write_judged, write_traffic
from tests.dashboard.traces import write_hostile
from tests.support.browser import IN_BROWSER, click, drawn, follow, go, move, press

pytestmark = IN_BROWSER

NOTE, ANSWER = "A comment, or the reason for a label", "The correct answer, if it failed"


def write_in(page, key, text):
    page.keyboard.press(key)
    page.keyboard.type(text)


def shown(page):
    return "live-" + re.search(r"Answer (\d+)", page.locator(".pane").inner_text())[1]


def test_twenty_keys_on_a_random_sample_give_a_pass_rate(start, store):
    write_traffic(store)
    page = start()
    follow(page, "20 random labels would give one")
    click(page, "Draw a random sample")
    sample = review_sample(store, "live")
    assert shown(page) == sample[0]
    press(page, *"ppf" * 5)
    expect(page.locator(".progress")).to_contain_text("15 of 30 labelled: 10 passed, 5 failed")
    expect(page.locator(".progress")).to_contain_text("5 more labels would give a pass rate")
    follow(page, "Overview")
    follow(page, "5 more random labels would give one")
    assert shown(page) == sample[15]

    press(page, "j", *"ppppp")
    expect(page.locator(".progress")).to_contain_text("1 more label would give a pass rate")
    follow(page, "the first episode that was skipped")
    press(page, "f")
    assert shown(page) == sample[21]
    expect(page.locator(".progress")).to_contain_text("Pass rate 71.4% (95% interval 50.0% to 86.2%)")
    assert label_verdicts(store) == dict(
        zip(sample, (key == "p" for key in "ppf" * 5 + "fppppp"), strict=False)
    )
    follow(page, "Overview")
    expect(page.locator(".stat").first).to_contain_text("71.4%")


def test_a_finished_sample_can_be_extended(start, store):
    write_traffic(store, 40)
    for name in review_sample(store, "live")[1:]:
        save_label(store, name, True)
    page = start("/review?run=live&queue=random")
    press(page, "p")
    expect(page.get_by_text("Every episode here has a label")).to_be_visible()
    click(page, "Draw 10 more")
    expect(page.locator(".pager")).to_contain_text("31 of 40")


def test_a_sample_can_be_drawn_again_from_a_run_that_has_grown(start, store):
    write_traffic(store, 40)
    for name in review_sample(store, "live"):
        save_label(store, name, True)
    write_traffic(store, 80)
    page = start("/review")
    expect(
        page.get_by_text("30 random labels on the 40 of 80 episodes that it was drawn from")
    ).to_be_visible()
    click(page, "Draw again, with 40 newer episodes")
    older = sum(int(name.removeprefix("live-")) < 40 for name in review_sample(store, "live"))
    assert 0 < older < 30
    expect(page.locator(".progress")).to_contain_text(f"{older} of 30 labelled")
    expect(page.locator(".progress")).to_contain_text("more labels would give a pass rate")


def test_the_likeliest_failures_keep_their_places_and_give_no_rate(start, store):
    write_traffic(store)
    page = start("/review")
    follow(page, "Review 25 episodes")
    expect(page.locator(".step.fault")).to_have_count(1)
    first = shown(page)
    press(page, "f", "p")
    store.write(episodes=[conversation(200, broken=True)])
    press(page, "k", "ArrowLeft")
    assert shown(page) == first
    expect(page.locator(".progress")).to_contain_text("2 of 25 labelled: 1 passed, 1 failed")
    expect(page.locator(".progress")).to_contain_text("they give no pass rate")
    go(page, page.url)
    expect(page.locator(".progress")).to_contain_text("2 of 26 labelled")
    expect(page.locator(".pager")).to_contain_text("1 of 26")


def test_nothing_typed_is_lost(start, store):
    write_traffic(store, 5)
    page = start("/review?run=live&queue=all&id=live-0")
    note, answer = page.get_by_label(NOTE), page.get_by_label(ANSWER)
    write_in(page, "c", "a poor jump, pf jk")  # the keys are only letters here
    page.keyboard.press("Escape")
    write_in(page, "a", "Tuesday")
    follow(page, "Next")
    expect(note).to_have_value("")
    note.fill("about the second")
    page.go_back()
    drawn(page)
    expect(note).to_have_value("a poor jump, pf jk")
    follow(page, "Failures")
    go(page, "/episodes?id=live-0")
    expect(answer).to_have_value("Tuesday")
    assert label_verdicts(store) == {}

    click(page, "Label passed")
    expect(page.get_by_role("alert")).to_contain_text("A correct answer goes with a fail")
    expect(note).to_have_value("a poor jump, pf jk")
    move(page, "/review?run=live&queue=all&id=live-0")
    press(page, "f")
    expect(note).to_have_value("about the second")
    assert sorted(human_scores(store, "live-0")) == [
        ("feedback", None, "Tuesday"),
        ("label", False, "a poor jump, pf jk"),
    ]
    page.keyboard.press("c")
    press(page, "Control+Enter")
    expect(note).to_have_value("")
    assert human_scores(store, "live-1") == [("feedback", None, "about the second")]
    press(page, "k")
    expect(note).to_have_value("")
    assert page.evaluate("Object.keys(localStorage).filter((key) => key.startsWith('draft-'))") == []


def test_a_double_click_or_a_held_key_saves_once(start, store):
    write_traffic(store, 6)
    page = start("/review?run=live&queue=all")
    page.get_by_label(NOTE).fill("twice?")
    page.get_by_role("button", name="Comment").dblclick()
    expect(page.get_by_text("Saved the comment")).to_be_visible()
    page.get_by_role("button", name="Label failed").dblclick()
    drawn(page)
    assert shown(page) == "live-1"

    click(page, "Label passed")  # a double click so slow that the next episode has come
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    for _ in range(2):
        page.keyboard.down("p")
        page.keyboard.down("p")
        drawn(page)
    page.keyboard.up("p")
    assert label_verdicts(store) == {"live-0": False, "live-1": True, "live-2": True}
    assert human_scores(store, "live-0") == [("feedback", None, "twice?"), ("label", False, "")]


@contextmanager
def slow_server(page):
    """The first action is not answered until the block ends, so all else in it comes during a redraw."""
    held = []
    page.route("**/act", lambda route: held.append(route), times=1)
    yield
    while not held:
        page.evaluate("new Promise(requestAnimationFrame)")
    held[0].continue_()
    drawn(page)


def test_keys_pressed_during_a_redraw_do_what_they_would_have_done(start, store):
    write_traffic(store, 8)
    page = start("/review?run=live&queue=all")
    with slow_server(page):
        page.keyboard.type("pfjtcpoor stuff, afaiu!")
        page.keyboard.press("Backspace")
        page.keyboard.press("Control+Enter")
        page.keyboard.type("pcnot yet")
    page.keyboard.type(" fully put")
    assert label_verdicts(store) == {"live-0": True, "live-1": False, "live-3": None, "live-4": True}
    assert human_scores(store, "live-4") == [("feedback", None, "poor stuff, afaiu"), ("label", True, "")]
    assert (shown(page), page.get_by_label(NOTE).input_value()) == ("live-5", "not yet fully put")


def test_keys_that_were_typed_ahead_stop_at_a_refusal_and_at_the_end(start, store):
    write_traffic(store, 2)
    page = start("/review?run=live&queue=all")
    page.get_by_label(ANSWER).fill("Tuesday")
    page.keyboard.press("Escape")
    with slow_server(page):
        page.keyboard.type("pfcpuff")
    expect(page.get_by_role("alert")).to_contain_text("A correct answer goes with a fail")
    assert (label_verdicts(store), page.get_by_label(NOTE).input_value()) == ({}, "puff")
    page.keyboard.press("Escape")
    with slow_server(page):
        page.keyboard.type("ffpu")
    assert label_verdicts(store) == {"live-0": False, "live-1": False}


def test_live_traffic_never_changes_what_a_label_is_about(start, store):
    write_traffic(store, 3)
    page = start("/review?run=live&queue=all")
    first = conversation(0, broken=True)
    longer = replace(first, steps=(*first.steps, Step("user", "That is wrong.")), revision=1)
    store.write(
        runs=[Run("other", kind="live", finished_at=2.0)], episodes=[longer, conversation(9, "other")]
    )
    press(page, "p")
    expect(page.get_by_role("alert")).to_contain_text("has gone on since it was shown")
    assert (shown(page), label_verdicts(store)) == ("live-0", {})
    expect(page.locator(".pane")).to_contain_text("That is wrong.")
    save_label(store, "live-1", True, author="bo")
    go(page, page.url)
    press(page, "f")
    assert label_verdicts(store) == {"live-0": False, "live-1": True}


def test_two_reviewers_see_each_other_and_keep_their_own_labels(start, store):
    write_traffic(store, 2)
    page = start("/review?run=live&queue=all")
    page.get_by_label("Reviewer").fill("ana")
    save_label(store, "live-0", True, author="bo")
    click(page, "Label failed")
    expect(page.get_by_role("alert")).to_contain_text("bo has just labelled this episode passed")
    press(page, "f")
    move(page, "/review")
    page.locator(".card", has_text="Reviewers disagree").get_by_role("link").click()
    expect(page.locator(".notice.warn")).to_contain_text(["bo says passed, ana says failed"])
    press(page, "u", "u")
    expect(page.get_by_role("alert")).to_contain_text("Only bo can remove")
    assert store.query("SELECT author, passed FROM scores") == [{"author": "bo", "passed": True}]


def test_a_filter_does_not_change_which_labels_are_random(start, store):
    write_traffic(store, 100)
    store.write(episodes=[conversation(n, tags=("odd",)) for n in range(100, 104)])
    page = start("/review?run=live&tag=odd&queue=all")
    press(page, *"ffff")
    move(page, "/?run=live&tag=odd")
    expect(page.locator(".stat .value").first).to_have_text("–")
    move(page, "/review?run=live&tag=odd&queue=random")
    click(page, "Draw a random sample")
    press(page, "t", "p")
    for address in ("/review?run=live&tag=odd&queue=random&outcome=failed", "/review?run=live&queue=random"):
        expect(move(page, address).locator(".pager")).to_contain_text("of 30")
        expect(page.locator(".progress")).to_contain_text("1 can't tell")


def test_a_label_can_be_changed_and_removed(start, store):
    write_judged(store, count=4)
    page = start("/review?run=judged&queue=failed")
    press(page, "p", "k")
    expect(page.locator("h3").first).to_have_text(re.compile("invoice 1001.* passed"))
    move(page, "/")
    expect(page.locator(".stat").first).to_contain_text("75.0%")
    move(page, "/review?run=judged&queue=all&id=judged-1")
    press(page, "f", "k")
    expect(page.locator(".entry .who")).to_contain_text(["Label failed by", "Earlier label passed by"])
    press(page, "u")
    expect(page.get_by_role("button", name="Remove label")).to_be_disabled()
    assert human_scores(store, "judged-1") == []
    press(page, "k", "f")
    move(page, "/")
    expect(page.locator(".stat").first).to_contain_text("25.0%")
    move(page, "/episodes?id=judged-2")
    page.keyboard.press("f")  # outside a queue, a stray key labels nothing
    click(page, "Comment")
    assert label_verdicts(store) == {"judged-0": False}


def test_add_to_suite_takes_the_episode_and_the_answer_that_are_shown(start, store, write, folder):
    write("ratchet.yaml", "agent: {model: m}\nsuites: {main: {cases: cases.jsonl}}")
    write("cases.jsonl", [{"input": "Hello", "expected": "Hi"}])
    write_traffic(store, 3)
    save_label(store, "live-2", False, correction="Withdrawn")
    save_label(store, "live-2", True)
    page = start("/review?run=live&queue=all")
    store.write(episodes=[conversation(n, revision=1) for n in (1, 2)])
    save_label(store, "live-0", False, author="bo")  # so it is no longer the first without a label
    write_in(page, "a", "On Tuesday")
    click(page, "Add to suite")
    added = folder / re.search(r"Added case \S+ to (\S+)\.", page.locator(".said").inner_text())[1]
    case = json.loads(added.read_text())
    assert (case["input"], case["expected"]) == (conversation(0).input, "On Tuesday")
    move(page, "/episodes?id=live-2")
    click(page, "Add to suite")
    expect(page.get_by_role("alert")).to_contain_text("it passed, so it is no regression")
    assert len(added.read_text().splitlines()) == 1


def test_a_random_sample_hides_the_judges_verdict_until_there_is_a_label(start, store):
    write_judged(store)
    page = start("/judges")
    follow(page, "Label a random sample")
    click(page, "Draw a random sample")
    expect(page.locator("h3 .badge")).to_have_count(0)
    assert "So it seems" not in page.content()
    press(page, "p", "k")
    expect(page.locator(".entry", has_text="judge")).to_contain_text("So it seems")


def test_a_blind_review_names_the_runs_only_at_the_end(start, store):
    write_judged(store, "old", lambda n: n > 2, 6)
    write_judged(store, "new", lambda n: True, 6, at=2.0)
    page = start("/judges")
    follow(page, "Compare two runs blind")
    for done in range(3):
        expect(page.locator(".progress")).to_contain_text(f"{done} of 3 pairs")
        expect(page.get_by_text("you preferred")).to_have_count(0)
        later = "a" if "from new" in page.locator(".pane").first.inner_text() else "b"
        press(page, later if done else "s")
    expect(page.locator(".notice.info")).to_contain_text("preferred new in 2, old in 0 and neither in 1")


def test_trace_text_stays_text_in_a_review(start, store, serve):
    trap = serve(lambda request: {}).url
    text = write_hostile(store, trap)
    page = start("/review?run=r1&queue=failed")
    page.get_by_label(NOTE).fill(text)
    page.get_by_label(ANSWER).fill(text)
    click(page, "Label failed")
    expect(page.locator(".entry .prose")).to_have_text([text] * 3)
    expect(page.get_by_label(NOTE)).to_have_value("")
    for address in ("/review", "/review?queue=all", "/judges", "/blind", "/models", "/confusions"):
        move(page, address)
        assert "could not draw" not in page.inner_text("body")
        assert page.locator(f'.r img, [href^="{trap}"], [src^="{trap}"], [onerror]').count() == 0
        assert page.evaluate("document.querySelector('[data-testid=stMain]').scrollWidth") <= 1280
    assert page.evaluate("window.hit") is None
