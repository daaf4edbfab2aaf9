"""Where a review starts: the queues that the selected episodes offer."""

from collections.abc import Mapping, Sequence

import streamlit as st

from ratchet.analyzer.report import Pattern
from ratchet.dashboard import queues, sample
from ratchet.dashboard.actions import last_outcome
from ratchet.dashboard.data import Data
from ratchet.dashboard.drawing import show
from ratchet.dashboard.filters import Selected, filter_bar, nothing_matches
from ratchet.evalsets.judges.sample import sample_progress
from ratchet.recorder.store.reviews import label_verdicts
from ratchet.reporting.markup import Content, Html, button, heading, link, muted, table, tag, ticked
from ratchet.text import plural

_MOST_PATTERNS = 10


def view(data: Data) -> None:
    selected = filter_bar(data)
    report = selected.report
    if not report.summary.episodes:
        show(nothing_matches(selected))
        return
    verdicts = label_verdicts(data.store)

    def card(title: str, about: str, name: str, ids: Sequence[str]) -> Html | None:
        address = selected.to("review", queue=name)
        start = tag("", button(address, f"Review {plural(len(ids), 'episode')}"), _done(ids, verdicts))
        return tag(".card", heading(title, level=3), tag("p.muted", about), start) if ids else None

    show(heading("Review", muted("Pass, fail or comment with one key for each episode"), level=1))
    with st.container(border=True):
        _random(selected, verdicts)
    every = button(selected.to("review", queue="all"), "Review every episode")
    show(
        last_outcome(),
        tag(
            ".choices",
            card(
                "Likeliest failures",
                "No scorer judged these, and each shows a sign of trouble. The gravest come first.",
                "likeliest",
                queues.likeliest(selected).ids,
            ),
            card(
                "Failures",
                "Check that they did fail, say why, and give the correct answer.",
                "failed",
                [failure.episode for failure in report.failures],
            ),
            tag(
                ".card",
                heading("A topic, or everything", level=3),
                tag("p.muted", "Read the requests of one sort, or all of them in the order they came."),
                tag("", button(selected.to("topics"), "Choose a topic"), " ", every),
            ),
        ),
        _patterns(selected, report.patterns[:_MOST_PATTERNS], verdicts),
    )


def _done(ids: Sequence[str], verdicts: Mapping[str, bool | None]) -> Html | None:
    count = sum(name in verdicts for name in ids)
    return muted(f"\u2002{count:,} labelled") if count else None


def _random(selected: Selected, verdicts: Mapping[str, bool | None]) -> None:
    data, state = selected.data, selected.state
    title = heading("Random sample", muted("Of the whole run. Only this gives a pass rate."), level=3)
    if state is None:
        show(title, tag("p", "Choose one run above to draw a sample from it."))
        return
    progress = sample_progress(data.store, state.run.id)
    show(title, tag("p", sample.standing(progress, state.run.id, state.episodes)))
    if progress is None:
        sample.draw_button(data, state.run.id, None)
        return
    label = f"Review {plural(len(progress.sample), 'episode')}"
    start = button(sample.address(state.run.id), label, primary=True)
    show(tag("p", start, _done(progress.sample, verdicts)))
    sample.renew_button(data, state.run.id, progress)


def _patterns(
    selected: Selected, patterns: Sequence[Pattern], verdicts: Mapping[str, bool | None]
) -> Content:
    def cells(pattern: Pattern) -> list[Content]:
        ids = [found.episode for found in selected.report.episodes_with(pattern.id)] if verdicts else []
        address = selected.to("review", pattern=pattern.id)
        return [
            link(address, ticked(pattern.title)),
            pattern.failed + pattern.passed + pattern.unscored,
            sum(name in verdicts for name in ids),
            link(address, "Review"),
        ]

    return bool(patterns) and (
        heading("A pattern", link(selected.to("failures"), "All patterns"), level=3),
        table(["*Pattern", ">Episodes", ">Labelled", ""], map(cells, patterns)),
    )
