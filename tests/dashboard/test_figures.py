"""In a browser: every figure opens the episodes that it counts, at any width."""

import html
import re

import pytest
from playwright.sync_api import expect

from ratchet.evalsets.judges.reviewing import save_label
from ratchet.records import Episode, Run, Score, Step, ToolCall
from tests.dashboard.reviewed import conversation, write_classified, write_judged, write_traffic
from tests.dashboard.traces import attempt, write_refunds
from tests.support.browser import IN_BROWSER, PHONE, cells, follow, move

pytestmark = IN_BROWSER

_OVERFLOWING = """() => [...document.querySelectorAll(".r nav a, .r .tabs a, .r td, .r .button, .r select")]
  .filter((part) => part.getBoundingClientRect().right > innerWidth).map((part) => part.outerHTML)"""


def test_there_are_five_places_and_the_old_addresses_lead_into_them(start, store, write):
    write("ratchet.yaml", "analysis: {topics_model: lexical}")
    write_traffic(store, 8)
    page = start()
    places = {
        "Overview": [""],
        "Failures": ["failures", "topics", "confusions", "tools"],
        "Episodes": ["episodes", "traffic"],
        "Review": ["review", "judges", "blind"],
        "Changes": ["compare", "models", "proposals", "gate"],
    }
    expect(page.locator("nav a:not(.brand)")).to_have_text(list(places))
    for place, paths in places.items():
        for path in paths:
            assert move(page, f"/{path}").locator("nav [aria-current]").inner_text() == place
        follow(page, place, exact=True)
        offered = page.locator(".r main").inner_text()  # to someone with only logs
        assert not re.search("suite|Compare|Wrong labels|Check a judge", offered)


@pytest.mark.parametrize("filters", ["", "&tool=get_user", "&tag=shop&since=2020-01-01"])
def test_each_count_agrees_with_its_list(visit, store, write, filters):
    write("ratchet.yaml", "analysis: {topics_model: lexical}")
    write_refunds(store)
    write_classified(store)
    write_judged(store)
    for n in range(6):
        save_label(store, f"judged-{n}", n < 3)
    addresses = [f"/{path}?run=r{filters}" for path in ("", "failures", "tools", "topics")]
    addresses += [] if filters else ["/confusions?run=labels", "/judges?run=judged"]
    for address in addresses:
        counts = re.findall(r'<a class="count" href="(.*?)">(.*?)</a>', visit(address).html)
        assert counts, address
        for link, count in set(counts):
            assert re.search(rf"<h1>{count} episodes?</h1>", visit(html.unescape(link)).html), link


def test_the_tool_filter_takes_only_episodes_that_called_it(start, store):
    silent = (Step("user", "Refund it"), Step("assistant", "No."))  # it was expected to call `refund`
    episodes = [attempt("called", "r", "a", False, 9), attempt("silent", "r", "b", False, steps=silent)]
    store.write(runs=[Run("r", kind="import")], episodes=episodes)
    page = start("/failures?tool=refund")
    expect(page.locator("h1")).to_have_text("Why 1 episode failed")
    follow(page, "Episodes")
    expect(page.locator("tbody tr")).to_have_text([re.compile("for case a")])


def test_every_kind_of_error_can_be_reached(start, store):
    def failing(n, word):
        call = Step("assistant", calls=(ToolCall("pay", {}),))
        result = Step("tool", f"Error: the {word} is down", name="pay", error="tool_error")
        return Episode(f"e{n}", "r", (Step("user", f"Pay by {word}"), call, result))

    words = [
        f"{place} {thing}"
        for place in ("east", "north", "west")
        for thing in ("bank", "card", "gate", "till")
    ]
    store.write(runs=[Run("r", kind="import")], episodes=[failing(*one) for one in enumerate(words)])
    page = start("/tools")
    expect(page.locator(".card tbody tr")).to_have_count(10)
    follow(page, "All 12 kinds of error")
    follow(page, "west till is down")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Pay by west till")])


def test_wrong_labels_include_answers_that_are_no_label(start, store):
    write_classified(store)
    said = "I cannot tell what this ticket is about."
    steps, scores = (Step("user", "Ticket"), Step("assistant", said)), (Score("exact", False),)
    store.write(episodes=[Episode("odd", "labels", steps, output=said, expected="login", scores=scores)])
    page = start("/confusions")
    expect(page.locator("h1")).to_have_text("6 wrong answers, by the right label")
    assert cells(page, 1) == ["login", "11", "10", "1 9%", f"{said} (not a label) 1"]


def test_a_list_names_requests_sorts_and_shows_a_searchs_hits(start, store):
    episodes = [conversation(n, case_id=f"{n}f00d" * 4, cost=cost) for n, cost in enumerate((2.0, 9.0, 1.0))]
    store.write(runs=[Run("live", kind="import")], episodes=episodes)
    page = start("/episodes")
    assert "f00d" not in page.inner_text("tbody")
    for order in (["refund", "parcel", "password"], ["password", "parcel", "refund"]):
        follow(page, "Cost")
        expect(page.locator("tbody td.wide")).to_contain_text(order)
    move(page, "/episodes?q=%22answer+1%22")
    expect(page.locator("tbody mark")).to_have_text("Answer 1")
    follow(page, "Please refund")
    expect(page.locator(".step.focus mark")).to_have_text("Answer 1")


def test_tables_and_tabs_fit_a_phone(start, store):
    write_judged(store, "old", model="small", cost=0.01)
    write_judged(store, "new", lambda n: n > 3, at=2.0, model="large", cost=0.05)
    write_refunds(store)
    page = start(size=PHONE)
    pages = ["/", "/failures", "/tools", "/episodes", "/review", "/audit"]
    others = ["/episodes?id=e1", "/review?run=r&queue=failed", "/compare", "/models"]
    for address in [*(f"{path}?run=r" for path in pages), *others]:
        assert move(page, address).evaluate(_OVERFLOWING) == [], address
        assert page.evaluate("document.querySelector('[data-testid=stMain]').scrollWidth") <= PHONE["width"]
