"""Topics, confusions, judges, models, the gate and live traffic, in headless Chromium."""

import re
import subprocess
import sys

from playwright.sync_api import expect

from ratchet.evalsets.judges.reviewing import save_label
from ratchet.evalsets.judges.sample import review_sample
from tests.dashboard.reviewed import write_classified, write_judged, write_traffic
from tests.support.browser import IN_BROWSER, cells, follow, move
from tests.support.repository import commit
from tests.support.server import reply

pytestmark = IN_BROWSER

LEXICAL = "analysis: {topics_model: lexical}"


def ratchet(*arguments):
    return subprocess.run([sys.executable, "-m", "ratchet", *arguments], capture_output=True, text=True)


def test_each_empty_page_says_what_to_do(start, store):
    page = start("/traffic")
    expect(page.locator(".empty")).to_contain_text("ratchet proxy --upstream")
    move(page, "/gate")
    expect(page.locator(".empty")).to_contain_text("ratchet gate --against main")
    write_traffic(store, 3)
    for address, advice in {
        "/confusions": "This page is for a classifier",
        "/judges": "ratchet rescore",
        "/models": "ratchet eval --model FIRST --model SECOND",
        "/blind": "A blind review takes two runs",
    }.items():
        move(page, address)
        expect(page.locator(".empty")).to_contain_text(advice)


def test_a_topic_that_fails_leads_to_its_review(start, store, write):
    write("ratchet.yaml", LEXICAL)
    write_judged(store, passes=lambda n: n % 3 != 1, count=60)
    page = start("/topics")
    expect(page.locator("h1")).to_have_text("3 topics in 60 episodes")
    topic, *figures = cells(page)
    assert "fails more" in topic and "refund the double charge" in topic
    assert figures[:4] == ["20 33%", "0", "20", "100.0% 83.9% to 100.0%"]
    page.locator("tbody a", has_text="Review").first.click()
    expect(page.locator(".progress")).to_contain_text("0 of 20 labelled")
    expect(page.locator(".step.user")).to_contain_text("refund")


def test_topics_download_no_model_and_give_no_rate_from_hand_picked_labels(start, store, write):
    write("ratchet.yaml", "analysis: {topics_model: 'local:ratchet-tests/absent'}")
    write_traffic(store, 60)
    for n in range(25):
        save_label(store, f"live-{n}", False)
    page = start("/topics")
    expect(page.locator(".notice")).to_contain_text(["The dashboard downloads nothing", "no failure rates"])
    expect(page.locator(".meter.long")).to_have_count(0)


def test_confusions(start, store):
    write_classified(store)
    page = start("/confusions")
    expect(page.locator("h1")).to_have_text("5 wrong answers, by the right label")
    assert cells(page) == ["billing", "10", "6", "4 40%", "refund 3 · login 1"]
    assert cells(page, 1) == ["refund", "10", "9", "1 10%", "billing 1"]
    follow(page, "3", exact=True)
    follow(page, "Review them")
    expect(page.locator(".progress")).to_contain_text("0 of 3 labelled")


def test_a_judges_agreement(start, store):
    write_judged(store, passes=lambda n: True)
    for n, name in enumerate(review_sample(store, "judged")[:20]):
        save_label(store, name, n >= 5, "Made up a date" if n < 5 else "")
    page = start("/judges")
    expect(page.locator("h1")).to_have_text("judge agrees with 15 of 20 labels")
    expect(page.locator(".stat .value")).to_have_text(["75.0%", "0.00", "75.0%"])
    assert [cells(page), cells(page, 1)] == [["You said pass", "15", "0"], ["You said fail", "5", "0"]]
    expect(page.locator("tr", has_text="The label says: Made up a date")).to_have_count(5)


def test_models(start, store):
    write_judged(store, "superseded", lambda n: False, model="small")
    write_judged(store, "a", lambda n: n < 10, at=2.0, model="small", cost=0.01)
    write_judged(store, "b", lambda n: n < 30, at=3.0, model="large", cost=0.05)
    page = start("/models")
    expect(page.locator("h1")).to_have_text("2 models on s")
    assert cells(page)[1:] == ["25.0% 14.2% to 40.2%", "40", "0", "", "0.01"]
    assert cells(page, 1)[1:] == ["75.0% 59.8% to 85.8%", "40", "0", "better +50.0 points", "0.05"]
    expect(page.locator(".notice.warn")).to_contain_text("may differ in more than their models")
    move(page, "/models?model=large")
    follow(page, "worse -50.0 points")
    expect(page.locator(".verdict")).to_contain_text("Worse: -50.0 points on 40 cases")


def test_an_open_page_picks_up_a_result_of_the_gate(start, write, folder):
    write("ratchet.yaml", "agent: {entry: 'app:answer'}\nsuites: {main: {cases: cases.jsonl}}")
    write(
        "cases.jsonl", [{"input": str(n), "expected": str(2 * n), "split": "holdout"} for n in range(1, 25)]
    )
    write("app.py", "def answer(text):\n    return text\n")
    write("unused.py", "OLD = 1\n")
    commit()
    write("app.py", "def answer(text):\n    return str(2 * int(text))\n")
    (folder / "unused.py").unlink()
    page = start("/changes")
    expect(page.locator(".empty")).to_contain_text("ratchet gate")
    gated = ratchet("gate")
    assert gated.returncode == 0, gated.stderr
    expect(page.locator("h1")).to_have_text("1 tested change")  # by itself
    write(".ratchet/gate/broken/proposal.json", "{")
    expect(page.locator(".notice.warn")).to_contain_text("broken/proposal.json is damaged")
    assert cells(page)[1] == "passed" and cells(page)[0].endswith("app.py, unused.py (deleted)")
    follow(page, "Better by at least")
    expect(page.locator(".verdict")).to_have_text(gated.stdout.splitlines()[0])
    expect(page.locator(".diff .good")).to_have_text("+    return str(2 * int(text))")
    expect(page.locator(".diff .file")).to_have_text(["app.py", "unused.py (deleted)"])
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)


def test_a_proxys_traffic_appears_by_itself(start, serve):
    upstream = serve(lambda request: reply("It left today."))
    page = start("/traffic")
    command = [sys.executable, "-m", "ratchet", "proxy", "--upstream", upstream.url, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            address = re.search(r"Relaying (\S+)", proxy.stderr.readline())[1]
            for count, request in enumerate(["Where is my parcel?", "<b>And my refund?</b>"], 1):
                body = {"model": "m", "messages": [{"role": "user", "content": request}]}
                assert page.request.post(f"{address}/chat/completions", data=body).ok
                expect(page.locator(".stat .value").first).to_have_text(str(count))
                assert cells(page)[0] == f"{request} It left today."
        finally:
            proxy.terminate()
    follow(page, "Where is my parcel?")
    expect(page.locator(".step.assistant")).to_contain_text("It left today.")
