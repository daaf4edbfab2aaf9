"""In a browser: an address shows what it showed before, and a link shows what it promised."""

import re
import subprocess
import sys
import threading
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from ratchet.records import Episode, Run, Score, Step
from tests.dashboard.traces import attempt, write_coding, write_refunds
from tests.support.browser import IN_BROWSER, drawn, follow, go, move
from tests.support.shop import needs_examples, order_number, write_shop

pytestmark = IN_BROWSER

_AT_THE_FAULT = """() => {
  const step = document.querySelector(".step.fault"), pane = step.closest(".pane");
  const below = step.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  return pane.scrollTop > 0 && below >= 0 && below < 200;
}"""


def search(page, words):
    page.get_by_role("searchbox", name="Search").fill(words)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda address: parse_qs(urlsplit(address).query).get("q") == [words])
    drawn(page)


def test_a_new_tab_opens_at_the_faulty_step(start, store):
    write_refunds(store)
    page = start("/episodes?id=e1")
    expect(page.locator(".step.fault")).to_contain_text("message 45")
    for _ in range(2):  # the script, the styles and the steps arrive in any order
        page.wait_for_function(_AT_THE_FAULT)
        page = go(page.context.new_page(), page.url)
    page.add_style_tag(content=".r .step { padding-block: 2rem !important }")  # as a late style would
    page.wait_for_function(_AT_THE_FAULT)
    go(page, "/episodes?id=e1&at=60")
    expect(page.locator("#part-60")).to_be_in_viewport()


def test_a_lists_address_names_its_run_and_the_way_back_keeps_the_filters(start, store):
    write_refunds(store)
    page = start()
    follow(page, "Episodes")
    expect(page).to_have_url(re.compile(r"/episodes\?run=r$"))
    page.go_back()
    expect(page.locator(".stats")).to_contain_text("Pass rate")

    listing = {"run": ["r"], "tag": ["shop"], "q": ["kettle"], "outcome": ["failed"], "page": ["2"]}
    go(page, "/episodes?tag=shop&q=kettle&outcome=failed&page=2")
    assert parse_qs(urlsplit(page.url).query) == listing
    later = [attempt(f"later{n}", "later", f"c{n}", True) for n in range(46)]
    store.write(runs=[Run("later", "tomorrow", "import", created_at=2.0)], episodes=later)
    follow(page, "Refund the kettle in order 30")
    page.go_back()
    expect(page.locator(".pager")).to_contain_text("26 to 40 of 40")
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("kettle")
    follow(page, "Refund the kettle in order 30")
    page.locator(".step.fault").get_by_role("link").click()
    follow(page, "← The episode")
    follow(page, "← Back to the list")
    assert parse_qs(urlsplit(page.url).query) == listing
    expect(page.locator(".pager")).to_contain_text("26 to 40 of 40")
    expect(page.get_by_text("There is a later run: tomorrow")).to_be_visible()


def test_an_episode_shows_the_pattern_or_the_error_that_led_to_it(start, store):
    write_refunds(store)
    page = start("/tools")
    follow(page, "gateway timed out")
    expect(page.locator("h1")).to_have_text("41 episodes")
    for order in (0, 1):  # one never recovered, and one did
        follow(page, f"Refund the kettle in order {order}", exact=True)
        expect(page.locator(".step.fault")).to_have_text([re.compile("message 21.*gateway timed out")])
        page.wait_for_function(_AT_THE_FAULT)
        follow(page, "← Back to the list")

    move(page, "/failures")
    page.get_by_text("never the main cause").click()
    page.locator("details tr", has_text="gateway timed out").get_by_role("link").first.click()
    follow(page, "Open the first")
    expect(page.locator(".notice", has_text="This pattern")).to_contain_text("gateway timed out")
    expect(page.locator(".notice", has_text="Main cause")).to_contain_text("at message 23")
    expect(page.locator(".step.fault")).to_have_text([re.compile("message 21.*gateway timed out")])


def test_search_takes_words_in_any_order_and_finds_errors_and_comments(start, store):
    write_refunds(store)
    page = start("/episodes")
    count = page.locator("h1")
    for words, found in {
        "KETTLE refund": 46,
        "out gateway": 41,
        '"out gateway"': 0,
        "oddly terse": 0,
    }.items():
        search(page, words)
        expect(count).to_have_text(f"{found} episodes")
    store.write(scores=[("e3", Score("comment", reason="Terse, oddly", source="feedback", at=1.0))])
    move(page, page.url + "&page=1")
    expect(count).to_have_text("1 episode")


def test_compare_tells_apart_long_requests_that_start_alike(start, store):
    def asked(run, which, passed):
        request = "Read the policy. " * 5000 + f"Refund the {which}." + " Be brief." * 50
        steps = (Step("user", request), Step("assistant", f"{run} on the {which}"))
        return Episode(f"{run}-{which}", run, steps, scores=(Score("exact", passed),))

    runs = [Run(name, name, suite="s", created_at=n, finished_at=n) for n, name in enumerate(["old", "new"])]
    episodes = [asked("old", "kettle", False), asked("old", "toaster", True)]
    store.write(runs=runs, episodes=[*episodes, asked("new", "toaster", False), asked("new", "kettle", True)])
    page = start("/compare")
    assert page.url.endswith("?base=old&new=new")
    expect(page.locator(".card", has_text="Fixed 1 case")).to_contain_text("kettle")
    expect(page.locator(".card", has_text="Broken 1 case")).to_contain_text("toaster")
    follow(page, "toaster")
    go(page, page.url)
    expect(page.locator(".step.assistant .prose")).to_have_text(["old on the toaster", "new on the toaster"])


def test_a_killed_eval_stops_being_shown_as_running(start, folder, serve):
    released = threading.Event()

    def stalls(request):
        if order_number(request) >= 42:
            released.wait(300)
        return needs_examples(request)

    write_shop(folder, serve(stalls).url)
    page = start()
    with subprocess.Popen([sys.executable, "-m", "ratchet", "eval", "--concurrency", "8"]) as running:
        try:
            expect(page.locator(".running")).to_contain_text("42 of 46 episodes")
        finally:
            running.kill()
            running.wait()
            released.set()
    expect(page.get_by_text("This run stopped after 42 of 46 episodes")).to_be_visible()
    expect(page.locator(".running")).to_have_count(0)


def test_a_coding_agents_trace_is_an_outline_that_opens(start, store):
    write_coding(store)
    page = start("/episodes?id=code")
    expect(page.locator(".turn")).to_have_count(101)
    expect(page.locator(".turn[open] > summary")).to_have_text(re.compile("pytest -q.*still failed"))
    expect(page.locator(".step.fault")).to_be_in_viewport()
    assert page.locator(".turn[open] .step.tool pre").inner_text().endswith("FAILED\n1 failed")
    expect(page.locator(".diff .good")).to_have_text("+LIMIT = 98")

    page.locator(".timeline a.info").first.click()
    edit = page.locator("#part-17")
    expect(edit).to_be_in_viewport()
    assert edit.locator(".prose").inner_text() == "Thought 8."
    assert edit.locator(".code").inner_text() == "cat <<'EOF' > parser.py\nLIMIT = 8\nEOF"

    follow(page, "Edits: 10")
    expect(page.locator(".turn .sort")).to_have_text(["edit"] * 10)
    follow(page, "message 199")
    expect(page.locator(".step.fault")).to_be_in_viewport()
