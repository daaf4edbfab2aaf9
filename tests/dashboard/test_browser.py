"""The real command, in headless Chromium."""

import subprocess
import sys
import threading
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.dashboard.traces import write_hostile, write_long
from tests.support.browser import IN_BROWSER, follow, go, move
from tests.support.shop import needs_examples, order_number, write_shop

pytestmark = IN_BROWSER


def project_files(folder):
    return {name: (folder / name).read_bytes() for name in ("ratchet.yaml", "prompts/system.md", "tools.py")}


def test_from_the_overview_to_a_trace_and_its_patch_accepted_and_reverted(shop, start, folder):
    before = project_files(folder)
    page = start()
    expect(page.locator(".stat").first).to_contain_text("26.1%")
    follow(page, "See the failures")
    expect(page.locator("h1")).to_contain_text("find_order")
    follow(page, "Open the first")
    expect(page.locator(".step.fault")).to_contain_text("It is probably on its way.")
    expect(page.locator(".differences")).to_contain_text("find_order not called")
    expect(page.locator(".waterfall a")).to_have_count(1)
    colleague = go(page.context.new_page(), page.url)
    assert colleague.locator("h1").inner_text() == page.locator("h1").inner_text()
    colleague.close()

    follow(page, "See the patch")
    expect(page.locator(".verdict")).to_contain_text("Better by at least")
    added = [line[1:] for line in page.locator(".diff .good").all_text_contents()]
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("h1")).to_contain_text("accepted")
    after = project_files(folder)
    assert after != before and after["tools.py"] == before["tools.py"]
    assert added and set(added) <= set(b"\n".join(after.values()).decode().splitlines())
    subprocess.run([sys.executable, "-m", "ratchet", "eval", "--name", "after"], check=True)
    follow(page, "Overview")
    expect(page.locator(".chart .dot")).to_have_text(["26.1%", "100.0%"])
    expect(page.locator(".chart .flags")).to_have_attribute("style", "left:50.00%")

    follow(page, "patch accepted")
    page.get_by_role("button", name="Revert").click()
    expect(page.locator("h1")).to_contain_text("reverted")
    assert project_files(folder) == before


def test_filters_live_in_the_address_and_back_undoes_them(shop, start, store):
    page = start()
    follow(page, "Episodes")
    count = page.locator("h1")
    expect(count).to_have_text("46 episodes")
    follow(page, "Next")
    expect(page.locator(".pager")).to_contain_text("26 to 46 of 46")
    page.get_by_text("Filter", exact=True).click()
    page.get_by_role("combobox", name="Tag").select_option(label="odd")
    expect(count).to_have_text("23 episodes")
    page.get_by_role("searchbox", name="Search").fill("a001")
    page.keyboard.press("Enter")
    expect(count).to_have_text("5 episodes")
    assert page.url.endswith(f"/episodes?run={store.run('before').id}&tag=odd&q=a001")
    page.go_back()
    expect(count).to_have_text("23 episodes")
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("")
    follow(page, "Failures")
    expect(page.locator("h1")).to_have_text("Why 23 episodes failed")
    follow(page, "Clear the filters")
    expect(page.locator("h1")).to_have_text("Why 34 episodes failed")


def test_trace_text_stays_text(start, store, serve):
    trap = serve(lambda request: {}).url
    text = write_hostile(store, trap)
    page = start()
    follow(page, "See the failures")
    pattern = page.url
    addresses = ["/?by=agent", "/failures", pattern, "/tools", "/episodes?run=all", "/episodes?id=e1&step=2"]
    addresses += [f"/?{urlencode({name: text})}" for name in ("run", "tag")]
    addresses += ["/compare", f"/compare?{urlencode({'case': text})}", "/episodes?id=e1"]
    for address in addresses:
        move(page, address)
        assert "could not draw" not in page.inner_text("body")
        assert page.locator(f'.r img, [href^="{trap}"], [src^="{trap}"], [onerror]').count() == 0
        assert page.evaluate("document.querySelector('[data-testid=stMain]').scrollWidth") <= 1280
    assert page.locator(".step.user .prose").first.inner_text() == text
    page.get_by_role("textbox").first.fill(text)
    page.get_by_role("button", name="Comment").click()
    expect(page.locator(".entry", has_text="Comment").locator(".prose")).to_have_text(text)
    assert page.evaluate("window.hit") is None


def test_a_long_episode_opens_at_its_fault_and_a_huge_result_can_be_read(start, store):
    write_long(store)
    page = start("/episodes?id=long")
    follow(page, "message 349")
    expect(page.locator(".step.fault")).to_be_in_viewport()
    expect(page.locator(".step")).to_have_count(100)
    expect(page.locator(".differences .changed")).to_have_text(["5", "7"])
    assert len(page.content()) < 500_000
    page.get_by_text("1,000,000 characters:").click()
    follow(page, "Read all 1,000,000 characters")
    follow(page, "Last")
    assert page.locator("pre.pane").inner_text().endswith("THE-END-OF")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().stat().st_size == 1_000_000


def test_it_follows_a_running_eval_without_blocking_it(start, folder, serve):
    released = threading.Event()

    def stalls(request):
        if order_number(request) >= 42:
            released.wait(120)
        return needs_examples(request)

    write_shop(folder, serve(stalls).url)
    page = start()
    expect(page.locator(".empty")).to_contain_text("ratchet eval")
    with subprocess.Popen([sys.executable, "-m", "ratchet", "eval", "--concurrency", "8"]) as running:
        try:
            expect(page.locator(".running")).to_contain_text("42 of 46 episodes")
            follow(page, "Refresh")
            expect(page.locator(".stats")).to_contain_text("11 passed")
        finally:
            released.set()
    assert running.returncode == 0
    expect(page.locator(".stats")).to_contain_text("12 passed")
    expect(page.locator(".running")).to_have_count(0)
