"""A run's random sample: drawing it, and what its labels say so far."""

from functools import partial

import streamlit as st

from ratchet.dashboard import url
from ratchet.dashboard.actions import action
from ratchet.dashboard.data import Data
from ratchet.dashboard.filters import Selected
from ratchet.evalsets.judges.labels import scorer_names
from ratchet.evalsets.judges.sample import (
    SampleProgress,
    renew_sample,
    review_sample,
    sample_progress,
)
from ratchet.recorder.store.reviews import FEWEST_LABELS
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, Tone, link, tag
from ratchet.stats.summary import Summary
from ratchet.text import plural

SIZE = 30  # episodes drawn at a time
RANDOM = "random"  # the queue's name in an address


def address(run_id: str, episode_id: str | None = None) -> str:
    return url.to("review", run=run_id, queue=RANDOM, id=episode_id)


def draw_button(data: Data, run_id: str, progress: SampleProgress | None) -> None:
    """Draws the sample, or more of it, and opens its queue."""
    drawn, left = (len(progress.sample), progress.episodes) if progress else (0, data.runs[run_id].episodes)
    more = min(SIZE, left - drawn)

    def draw() -> tuple[Tone, str]:
        sample = review_sample(data.store, run_id, drawn + SIZE)
        st.query_params.from_dict({"run": run_id, "queue": RANDOM})
        return "good", f"The sample has {plural(len(sample), 'episode')}."

    if more and data.site.writable:
        label = f"Draw {more} more" if progress else "Draw a random sample"
        st.button(label, key="act-draw-sample", type="primary", on_click=action(data.site, draw))


def renew_button(data: Data, run_id: str, progress: SampleProgress) -> None:
    """For a run that has grown since its sample was drawn."""

    def renew() -> tuple[Tone, str]:
        renew_sample(data.store, run_id)
        st.query_params.from_dict({"run": run_id, "queue": RANDOM})
        return "good", "The sample is now of the whole run. Your labels are kept."

    if progress.newer and data.site.writable:
        label = f"Draw again, with {plural(progress.newer, 'newer episode')}"
        st.button(label, key="act-renew-sample", on_click=action(data.site, renew))


def standing(progress: SampleProgress | None, run_id: str, episodes: int) -> Content:
    """The pass rate, or how many more labels would give one. The run now has `episodes`."""
    if progress is None:
        return f"{plural(min(FEWEST_LABELS, episodes), 'label')} on a random sample would give a pass rate."
    gap = progress.first_gap and (
        " Labels count up to ",
        link(address(run_id, progress.first_gap), "the first episode that was skipped"),
        ".",
    )
    if progress.estimate is None:
        return f"{plural(progress.needed, 'more label')} would give a pass rate.", gap
    rate, interval = progress.estimate
    drawn_from = plural(progress.episodes, "episode")
    if progress.episodes < episodes:
        drawn_from = f"the {progress.episodes:,} of {episodes:,} episodes that it was drawn from"
    return (
        tag("b", f"Pass rate {amounts.percent(rate)}"),
        f" (95% interval {amounts.between(interval)}), ",
        f"from {progress.labels:,} random labels on {drawn_from}.",
        gap,
    )


def pass_rate_tile(selected: Selected, summary: Summary) -> tuple[str, Content, Content] | None:
    """For the overview of a run whose pass rate has to come from labels."""
    data, state = selected.data, selected.state
    if state is None or not summary.unscored or any(map(url.get, url.FILTERS[1:])):
        return None
    run_id = state.run.id
    progress = sample_progress(data.store, run_id)
    scored = data.keep("scorers", [run_id], None, partial(scorer_names, data.store, run_id))
    if summary.pass_rate is not None and (scored or progress is None):
        return None
    if progress and progress.estimate:
        rate, interval = progress.estimate
        source = link(address(run_id), f"{progress.labels:,} random labels on {progress.episodes:,}")
        return (
            "Pass rate",
            amounts.percent(rate),
            (f"95% interval {amounts.between(interval)}, from ", source),
        )
    needed = plural(progress.needed, "more random label") if progress else None
    needed = needed or plural(min(FEWEST_LABELS, summary.episodes), "random label")
    return "Pass rate", amounts.UNKNOWN, link(address(run_id), f"{needed} would give one")
