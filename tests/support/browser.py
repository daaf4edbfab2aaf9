"""A real `ratchet dashboard` on loopback, and headless Chromium to look at it."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
IN_BROWSER = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}

# Nothing but loopback resolves, and the browser makes no request of its own.
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]

_DRAWN = """() => {
  const drawn = document.querySelector("[data-drawn]");
  if (drawn?.getAttribute("aria-busy") !== "false") return false;
  const sorted = (address) => (address.searchParams.sort(), address.href);
  return sorted(new URL(drawn.dataset.drawn, location)) === sorted(new URL(location));
}"""


@contextmanager
def dashboard(folder, *options, env=None):
    """Yields the address that the command printed."""
    command = [sys.executable, "-P", "-m", "ratchet", "dashboard", "--port", "0", *options]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()
            try:
                server.wait(15)
            finally:
                server.kill()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        yield browser
        browser.close()


def drawn(page):
    """Wait until the page shows all of what its address asks for."""
    page.wait_for_function(_DRAWN, timeout=90_000)


def go(page, address):
    """Load the address, as a new tab does."""
    page.goto(address)
    drawn(page)
    return page


def move(page, address):
    """Go to the address as one of the dashboard's links does, which is much quicker."""
    page.evaluate("to => { history.pushState(null, '', to); dispatchEvent(new Event('popstate')) }", address)
    drawn(page)
    return page


def follow(page, name, **options):
    page.get_by_role("link", name=name, **options).first.click()
    drawn(page)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    drawn(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        drawn(page)


def cells(page, row=0):
    texts = page.locator("tbody tr").nth(row).locator("td").all_inner_texts()
    return [" ".join(text.split()) for text in texts]
