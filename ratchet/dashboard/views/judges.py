"""How well a judge, or any scorer, agrees with the reviewer's labels."""

from collections.abc import Iterator
from functools import partial

import streamlit as st

from ratchet.analyzer import browse
from ratchet.analyzer.browse import RunState
from ratchet.dashboard import sample, url
from ratchet.dashboard.data import Data
from ratchet.dashboard.drawing import show
from ratchet.dashboard.filters import run_options
from ratchet.evalsets.judges.agreement import Agreement, NothingToMeasure, measure
from ratchet.evalsets.judges.labels import score_of, scorer_names
from ratchet.recorder.store.reviews import FEWEST_LABELS, load_review
from ratchet.reporting import amounts
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    button,
    empty,
    heading,
    link,
    muted,
    stats,
    table,
    tag,
    ticked,
)
from ratchet.text import plural, shorten

_NO_SCORES = empty(
    "No scorer has judged this run",
    "This page holds a judge's verdicts against your own labels. Add `judge` to a suite's scorers, then:",
    "ratchet rescore        # score this run with the suite's scorers",
)


def view(data: Data) -> None:
    state = data.run(None if url.get("run") == url.EVERY_RUN else url.get("run"))
    run_id = state.run.id
    url.pin(run=run_id)
    names = scorer_names(data.store, run_id)
    scorer = url.get("scorer") or next((name for name in names if "judge" in name), names[0] if names else "")
    runs, scorers, blind = st.columns([3.4, 2, 5.5], gap="xsmall", vertical_alignment="center")
    with runs:
        url.select("Run", "run", run_options(data), run_id, resets=("scorer",))
    if not names:
        show(_NO_SCORES)
        return
    with scorers:
        url.select("Scorer", "scorer", {name: name for name in names}, scorer)
    with blind:
        show(heading(None, link(url.to("blind", new=run_id), "Compare two runs blind")))
    if found := _agreement(data, state, scorer):
        show(_figures(found, run_id))
        show(tag(".pair.uneven", _confusion(found), _disagreements(data, found, run_id)))
        return
    about = (
        f"Label {FEWEST_LABELS} episodes or more, picked at random, without seeing the scorer's verdicts. "
        "This page then says how often it agrees with you, and corrects the pass rate for its errors."
    )
    start = button(sample.address(run_id), "Label a random sample", primary=True)
    title = f"How far {shorten(scorer, 40)} can be trusted is unknown"
    show(tag(".empty", tag("h2", title), tag("p", about), tag("p", start)))


def _agreement(data: Data, state: RunState, scorer: str) -> Agreement | None:
    review = load_review(data.store, state.run.id)
    compute = partial(measure, data.store, state.run.id, scorer)
    try:
        return data.keep(
            "agreement", [state.run.id], (scorer, review.offered, review.run_size, review.drafted_at), compute
        )
    except NothingToMeasure:
        return None


def _figures(found: Agreement, run_id: str) -> Content:
    name, cells, rate = shorten(found.scorer, 40), found.confusion, found.corrected
    failures, passes = cells["false_pass"] + cells["true_fail"], cells["false_fail"] + cells["true_pass"]
    kappa = amounts.UNKNOWN if found.kappa is None else f"{found.kappa:.2f}"
    corrected = amounts.UNKNOWN, f"needs {FEWEST_LABELS} labels from a random sample"
    if rate:
        corrected = amounts.percent(rate.rate), f"95% interval {amounts.between(rate.interval)}"
    agreed = cells["true_pass"] + cells["true_fail"]
    return (
        heading(
            f"{name} agrees with {agreed:,} of {plural(found.episodes, 'label')}",
            button(sample.address(run_id), "Label the random sample", primary=rate is None),
            level=1,
        ),
        stats(
            (
                "Agreement",
                amounts.percent(found.agreement),
                f"95% interval {amounts.between(found.interval)}",
            ),
            ("Cohen's kappa", kappa, "0 is chance, and 1 is perfect"),
            ("Failures that it passed", cells["false_pass"], f"of {failures:,} labelled failed"),
            ("Passes that it failed", cells["false_fail"], f"of {passes:,} labelled passed"),
            ("Corrected pass rate", *corrected),
        ),
        tag("p.muted", " ".join(_notes(found))),
    )


def _notes(found: Agreement) -> Iterator[str]:
    if rate := found.corrected:
        yield (
            f"The corrected rate is of {plural(rate.episodes, 'episode')}, with {rate.labels:,} random "
            f"labels. By the scorer alone it is {amounts.percent(rate.judge_rate)}, and by the labels alone "
            f"{amounts.percent(rate.labels_rate)} ({amounts.between(rate.labels_interval)})."
        )
    if rate is None or found.episodes > rate.labels:
        yield "Agreement counts every label, so any that were not picked at random can skew it."
    if found.no_verdict:
        yield f"Left out: {plural(found.no_verdict, 'labelled episode')} with no verdict."
    if found.drafted_from:
        yield f"Left out: {plural(found.drafted_from, 'label')} that a rubric was drafted from."


def _confusion(found: Agreement) -> Html:
    cells = found.confusion
    rows: list[list[Content]] = [
        ["Labelled passed", cells["true_pass"], tag("b", cells["false_fail"])],
        ["Labelled failed", tag("b", cells["false_pass"]), cells["true_fail"]],
    ]
    advice = "Say why in your labels' comments, and `ratchet rubric` drafts a better rubric from them."
    return tag(
        ".card",
        heading("Its verdicts against the labels"),
        table(["*", ">It passed", ">It failed"], rows),
        bool(found.disagreements) and tag("p.muted.small", ticked(advice)),
    )


def _disagreements(data: Data, found: Agreement, run_id: str) -> Html:
    start = url.offset()
    ids = found.disagreements[start : start + url.PAGE_SIZE]
    episodes = {episode.id: episode for episode in data.store.episodes(ids)}

    def cells(row: browse.Row) -> list[Content]:
        score, label = score_of(episodes[row.id], found.scorer), episodes[row.id].label()
        reasons = {"It said": score and score.reason, "The label says": label and label.reason}
        return [
            (
                link(url.to("episodes", run=run_id, id=row.id), shorten(row.input, 110) or "(no request)"),
                (tag(".muted.small", f"{who}: {shorten(why, 200)}") for who, why in reasons.items() if why),
            ),
            badge(row.outcome),
        ]

    rows = [cells(row) for row in browse.episode_rows(data.store, ids)]
    return tag(
        ".card",
        heading(plural(len(found.disagreements), "disagreement")),
        table(["*Request", "Label"], rows) if rows else muted("None."),
        tag(".keep-place", url.pager(len(found.disagreements), start)),
    )
