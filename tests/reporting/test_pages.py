from html.parser import HTMLParser

import pytest

import ratchet
from tests.evalsets.projects import make_project
from tests.support.browser import CHROMIUM, chromium

MARKUP = "</pre></svg><script>document.title='ran'</script><img src=x> <b>bold</b> & `é`"
KEY = "q7Zp" * 8
TAGS = """html head meta title style body h1 h2 h3 div p span b code pre dl dt dd details summary footer
table thead tbody tr th td"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def reports(cli, write, folder, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    source = f"def answer(text, model): return text if model == 'new' else {MARKUP + KEY!r}"
    write("marked.py", source)
    cases = [{"input": f"{n} {MARKUP}", "expected": f"{n} {MARKUP}", "tags": [MARKUP]} for n in range(7)]
    make_project(write, cases, entry="marked:answer")
    commands = {
        "models": "eval --model old --model new",
        "eval": "eval --resume old --fail-under 0.5",
        "analyze": "analyze old",
        "compare": "compare old new",
    }
    statuses = [
        cli(*command.split(), "--html", f"out/{name}.html").status for name, command in commands.items()
    ]
    assert statuses == [0, 1, 0, 0]
    return {name: folder / f"out/{name}.html" for name in commands}


def test_each_report_has_its_verdict_a_plot_and_traces_as_text(reports, cli):
    verdicts = {
        "models": "Better: +100.0",
        "eval": "The run failed",
        "analyze": "7 failed",
        "compare": "Better",
    }
    for name, path in reports.items():
        page = Page(path)
        assert verdicts[name] in page.text
        assert MARKUP in page.text
        assert KEY not in page.text
        assert {"details"} <= page.tags <= set(TAGS.split())
        assert "estimates" in path.read_text(encoding="utf-8").partition("<body>")[2]
        assert not page.attributes & {"src", "href"}
        assert "url(" not in page.text
    assert "part of the project" in cli("analyze", "--html", "cases.jsonl").err


def test_a_proposals_report_has_the_diff_and_survives_its_store(cli, write, folder):
    write("learner.py", "def answer(text, examples): return text if examples else 'no'")
    make_project(
        write,
        [{"input": f"a{n * 7919}", "expected": f"a{n * 7919}"} for n in range(60)],
        entry="learner:answer",
    )
    (proposal,) = ratchet.optimize().proposals
    assert cli("proposals", "show", proposal.id, "--html", "p.html").status == 0
    text = Page(folder / "p.html").text
    assert all(words in text for words in ("Better by at least", '"examples": [', "Before failed"))
    (folder / ".ratchet").rename(folder / "gone")
    assert cli("proposals", "show", proposal.id, "--html", "p.html").status == 0
    assert "Better by at least" in Page(folder / "p.html").text


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_in_a_browser_they_load_and_run_nothing(reports):
    with chromium() as browser:
        page, requested = browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        for path in reports.values():
            page.goto(path.as_uri())
            assert page.title().startswith("Ratchet: ")
            assert page.locator(".pin").first.is_visible()
    assert requested == [path.as_uri() for path in reports.values()]
