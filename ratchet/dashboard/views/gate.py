"""The results of `ratchet gate`: each change that was tested against a commit."""

from collections.abc import Sequence

from ratchet.api.proposals import HoldoutResult, gate_results
from ratchet.dashboard import url
from ratchet.dashboard.data import Data
from ratchet.dashboard.drawing import show
from ratchet.dashboard.views import proposals
from ratchet.errors import RatchetError
from ratchet.reporting import amounts
from ratchet.reporting.diff import diff_html, files_in
from ratchet.reporting.markup import Content, Html, badge, empty, heading, link, muted, notice, table, tag
from ratchet.reporting.verdict_wording import headline, of_holdout
from ratchet.text import plural, shorten

_NO_RESULTS = empty(
    "No change has been through the gate yet",
    "Change your prompt or code, then test it against a git commit on held-out cases. The verdict, its "
    "evidence and the diff are kept here.",
    "ratchet gate                   # your uncommitted change against HEAD",
    "ratchet gate --against main    # this branch against main",
)


def view(data: Data) -> None:
    damaged: list[str] = []
    results = gate_results(data.project, damaged.append)
    show(notice("warn", problem) for problem in damaged)
    if reference := url.get("id"):
        named = [result for result in results if result.id.startswith(reference)]
        if len(named) != 1:
            raise RatchetError(f"No single result of the gate is called {shorten(reference, 40)!r}.")
        show(link(url.to("gate"), "← All results"))
        _one(data, named[0])
    elif results:
        show(heading(f"{plural(len(results), 'change')} tested by the gate", level=1), _table(results))
    else:
        show(_NO_RESULTS)


def _passed(result: HoldoutResult) -> Html:
    if not result.judged:
        return badge("not judged", "warn")
    return badge("passed") if result.passed else badge("did not pass", "bad")


def _table(results: Sequence[HoldoutResult]) -> Content:
    def cells(result: HoldoutResult) -> list[Content]:
        files = [name for name, _ in files_in(result.diff)]
        return [
            muted(amounts.moment(result.created_at)),
            shorten(result.suite, 30),
            tag("code", (result.against or "")[:8]),
            _passed(result),
            (
                link(url.to("gate", id=result.id), headline(result)),
                tag(".muted.small", shorten(", ".join(files), 130)),
            ),
        ]

    start = url.offset()
    rows = map(cells, results[start : start + url.PAGE_SIZE])
    header = ["Tested", "Suite", "Against", "Result", "*Verdict, and the files changed"]
    return table(header, rows), url.pager(len(results), start)


def _one(data: Data, result: HoldoutResult) -> None:
    report = of_holdout(result)
    title = f"{shorten(report.title, 70)} "
    show(
        heading((title, _passed(result)), muted(f"Tested {amounts.moment(result.created_at)}"), level=1),
        report.banner(),
    )
    show(heading("The change"), diff_html(result.diff))
    show(proposals.evidence(data, result, report))
