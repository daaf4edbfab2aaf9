"""Two runs on the cases that they share."""

from collections.abc import Sequence

from ratchet.api import changes, episodes
from ratchet.api.changes import Comparison
from ratchet.api.workspace import Finding
from ratchet.dashboard import controls, url
from ratchet.dashboard.filters import one_run, run_options
from ratchet.dashboard.outline import transcript_of
from ratchet.dashboard.transcript import Marks
from ratchet.dashboard.views.episode import counterpart, faults_of
from ratchet.dashboard.visit import Visit
from ratchet.records import Outcome
from ratchet.reporting.markup import (
    Content,
    Html,
    Tone,
    badge,
    empty,
    heading,
    link,
    muted,
    notice,
    outcome_badge,
    split_badge,
    table,
    tabs,
    tag,
)
from ratchet.text import digest, distinct_parts, plural, shorten, shorten_middle

_CASES = 10  # in each list, on a page
_OF_A_CASE = (
    "case",
    "at",
    *(f"{side}_{name}" for side in ("base", "new") for name in ("try", "part", "part_only")),
)
_LONGEST_NAME = 200  # characters of a case's name in an address
_ONE_RUN = empty(
    "A comparison takes two runs",
    "Choose two that share cases, or change the agent and run it again.",
    "ratchet eval --name after",
)
_OF_A_TEST = notice(
    "plain",
    "No verdict is given here, since a test picks its runs by their scores or stops them early. ",
    link("/changes", "A tested change has its own"),
    ".",
)
_NO_SHARED_CASES = empty(
    "Run both agents on the same cases", "Then choose those two runs.", "ratchet eval --name after"
)


def two_runs(visit: Visit, resets: tuple[str, ...]) -> tuple[tuple[str, str] | None, Html]:
    """The ids of the address's `base` and `new`, and the controls that choose them."""
    new = visit.run(url.get("new")) if url.get("new") else one_run(visit)
    base = visit.run(url.get("base")) if url.get("base") else changes.default_base(visit, new)
    if base and base is not new:
        url.pin(base=base.run.id, new=new.run.id)
    options = run_options(visit)
    bar = controls.row(
        controls.select(label, name, options, state.run.id if state else None, unset="Choose", resets=resets)
        for label, name, state in (("Before", "base", base), ("After", "new", new))
    )
    return (base.run.id, new.run.id) if base and base is not new else None, bar


def view(visit: Visit) -> Content:
    runs, bar = two_runs(visit, ("fixed", "broken", *_OF_A_CASE))
    if runs is None:
        return len(visit.runs) > 1 and bar, _ONE_RUN
    result = changes.comparison(visit, *runs)
    if case := url.get("case"):
        visit.follows = None
        if case not in result.pairs:
            case = next((known for known in result.pairs if _in_address(known) == case), case)
        return link(url.here(**dict.fromkeys(_OF_A_CASE)), "← All cases"), _transcripts(visit, result, case)
    report = changes.comparison_report(result)
    if not result.cases:
        return bar, report.banner(), _NO_SHARED_CASES
    requests = distinct_parts({case: result.requests[case] for case in result.fixed + result.broken})
    of_a_test = any(visit.runs[run].run.kind == "optimize" for run in runs)
    return (
        bar,
        _OF_A_TEST if of_a_test else report.banner(),
        report.evidence(),
        tag(".pair", _cases("broken", result.broken, requests), _cases("fixed", result.fixed, requests)),
        bool(requests)
        and link(url.to("blind", base=result.base, new=result.new), "Judge the changed cases blind"),
    )


def _in_address(case: str) -> str:
    """A case with no id is named by its whole request, which can be too long for an address."""
    return case if len(case) <= _LONGEST_NAME else f"hash:{digest(case, 16)}"


def _cases(name: str, cases: Sequence[str], requests: dict[str, str]) -> Html:
    start = url.offset(name, _CASES)
    rows = (
        [link(url.here(case=_in_address(case)), shorten_middle(requests[case] or case, 120))]
        for case in cases[start : start + _CASES]
    )
    tone: Tone = "plain" if not cases else "good" if name == "fixed" else "bad"
    return tag(
        ".card",
        tag("h2", f"{name.title()} ", badge(plural(len(cases), "case"), tone)),
        table(["*"], rows) if cases else muted("None."),
        controls.pager(len(cases), start, _CASES, name),
    )


def _transcripts(visit: Visit, result: Comparison, case: str) -> Content:
    """Each side opens on an attempt that shows the change."""
    change = "fixed" if case in result.fixed else "broken" if case in result.broken else None
    base = _Side(visit, "base", result.base, case, "passed" if change == "broken" else "failed")
    new = _Side(visit, "new", result.new, case, "passed" if change == "fixed" else "failed")
    name = shorten_middle(result.requests.get(case) or case, 90)
    title = name, " ", change and badge(change, "good" if change == "fixed" else "bad")
    return heading(title, level=1), tag(".pair", base.beside(new), new.beside(base))


class _Side:
    def __init__(self, visit: Visit, side: str, run_id: str, case: str, outcome: Outcome) -> None:
        self._side = side
        self._name = f"{'Before' if side == 'base' else 'After'}: {shorten(visit.run_name(run_id), 34)} "
        self._attempts = episodes.case_attempts(visit.store, run_id, case)
        ranked = sorted(self._attempts, key=lambda r: (r.id != url.get(f"{side}_try"), r.outcome != outcome))
        self._episode = visit.store.episode(ranked[0].id) if ranked else None
        self.findings: list[Finding] = []
        if self._episode and self._episode.outcome == "failed":
            self.findings = visit.select(visit.runs[run_id]).findings(self._episode.id)

    def beside(self, other: "_Side") -> Html:
        episode, side = self._episode, self._side
        if episode is None:
            return tag("", heading(self._name), muted("This run has no episode of the case."))
        choices = (
            (f"{n}: {r.outcome}", url.here(**{f"{side}_try": r.id, f"{side}_part": None}), r.id == episode.id)
            for n, r in enumerate(self._attempts[:12], 1)
        )
        marks = Marks(
            faults_of(self.findings), None if self.findings else counterpart(episode, other.findings)
        )
        return tag(
            "",
            heading(
                (self._name, outcome_badge(episode.outcome), " ", split_badge(episode.split)),
                link(url.to("episodes", run=episode.run_id, id=episode.id), "Open"),
            ),
            len(self._attempts) > 1 and tabs(choices),
            transcript_of(episode, f"{side}_part", marks).conversation(),
        )
