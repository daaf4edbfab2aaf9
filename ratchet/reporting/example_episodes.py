"""Example episodes for a report, cut to a size that can be shared."""

from collections.abc import Sequence

from ratchet.analyzer.browse import case_attempts
from ratchet.evalsets.running.report_rows import reason
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.reporting.markup import Content, Html, badge, details, split_badge, tag
from ratchet.reporting.steps import DrawnStep
from ratchet.text import plural, quoted_request, shorten

_CHARACTERS = 2000  # of a remark
_STEPS = 4  # at the start, at the end, and on each side of the fault
_CASES = 5


def example(
    episode: Episode, fault: int | None = None, remark: str | None = None, *, opened: bool = False
) -> Html:
    """Folded under its request. `fault` is the step that `remark` is about."""
    title = badge(episode.outcome), " ", _named(episode)
    return details(title, _transcript(episode, fault, remark), opened=opened)


def changed_cases(
    store: Store, base_id: str, new_id: str, fixed: Sequence[str], broken: Sequence[str]
) -> Content:
    """A few cases of each kind, with an attempt of each run that shows the change."""

    def attempt(run_id: str, case: str, outcome: str) -> Episode | None:
        rows = sorted(case_attempts(store, run_id, case), key=lambda row: row.outcome != outcome)
        return store.episode(rows[0].id) if rows else None

    def side_by_side(case: str, before: str, after: str) -> Content:
        base, new = attempt(base_id, case, before), attempt(new_id, case, after)
        if not (base and new):
            return None  # a proposal outlives the store that it was made with
        sides = (
            tag("", tag("h3", name, badge(episode.outcome)), _transcript(episode, None, None))
            for name, episode in (("Before ", base), ("After ", new))
        )
        return details(_named(new), tag(".pair", sides))

    sections: list[Content] = []
    for title, cases, outcomes in (
        ("Broken", broken, ("passed", "failed")),
        ("Fixed", fixed, ("failed", "passed")),
    ):
        if shown := [pair for case in cases[:_CASES] if (pair := side_by_side(case, *outcomes))]:
            more = len(cases) > len(shown) and tag("p.muted", f"And {len(cases) - len(shown):,} more.")
            sections += [tag("h2", f"{title}: {plural(len(cases), 'case')}"), shown, more]
    return sections


def _named(episode: Episode) -> Content:
    return quoted_request(episode.case_id or episode.id, episode.input, 100), " ", split_badge(episode.split)


def _transcript(episode: Episode, fault: int | None, remark: str | None) -> Content:
    count = len(episode.steps)
    centres = (0, count - 1, fault or 0)
    shown = [index for index in range(count) if any(abs(index - centre) <= _STEPS for centre in centres)]
    parts: list[Content] = []
    for previous, index in zip([-1, *shown], shown, strict=False):
        if skipped := index - previous - 1:
            parts.append(tag("p.muted", f"{plural(skipped, 'step')} left out."))
        remarks = [shorten(remark or "The fault is here.", _CHARACTERS)] if index == fault else []
        parts.append(DrawnStep(episode.steps[index], remarks=remarks).html())
    return parts, (why := reason(episode)) and tag("p.remark", shorten(why, _CHARACTERS))
