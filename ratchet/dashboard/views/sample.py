"""A run's random sample: drawing it, and what its labels say so far."""

from ratchet.api.review import FEWEST_LABELS, SAMPLE_SIZE, SampleProgress
from ratchet.api.workspace import RunState
from ratchet.dashboard import controls, url
from ratchet.dashboard.actions import DrawSample, RenewSample
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, link, tag
from ratchet.text import plural


def address(run_id: str, episode_id: str | None = None) -> str:
    return url.to("review", run=run_id, queue="random", id=episode_id)


def draw_button(state: RunState, progress: SampleProgress | None) -> Content:
    """Draws the sample, or more of it, and opens its queue."""
    drawn, population = (len(progress.sample), progress.episodes) if progress else (0, state.episodes)
    more = min(SAMPLE_SIZE, population - drawn)
    label, action = (
        f"Draw {more} more" if progress else "Draw a random sample",
        DrawSample(state.run.id, drawn + more),
    )
    return more > 0 and controls.act(label, action, then=address(state.run.id), primary=True)


def renew_button(state: RunState, progress: SampleProgress) -> Content:
    """For a run that has grown since its sample was drawn."""
    label = f"Draw again, with {plural(progress.newer, 'newer episode')}"
    return progress.newer > 0 and controls.act(label, RenewSample(state.run.id), then=address(state.run.id))


def standing(state: RunState, progress: SampleProgress | None) -> Content:
    """The pass rate, or how many more labels would give one."""
    if progress is None:
        needed = min(FEWEST_LABELS, state.episodes)
        return f"{plural(needed, 'label')} on a random sample would give a pass rate."
    skipped = link(address(state.run.id, progress.first_gap), "the first episode that was skipped")
    gap = progress.first_gap and (" Labels count up to ", skipped, ".")
    if progress.estimate is None:
        return f"{plural(progress.needed, 'more label')} would give a pass rate.", gap
    rate, interval = progress.estimate
    drawn_from = plural(progress.episodes, "episode")
    if progress.episodes < state.episodes:
        drawn_from = f"the {progress.episodes:,} of {state.episodes:,} episodes that it was drawn from"
    labels = link(url.to("episodes", run=state.run.id, queue="counted"), f"{progress.labels:,} random labels")
    return (
        tag("b", f"Pass rate {amounts.percent(rate)}"),
        (f" ({amounts.interval_note(interval)}), from ", labels, f" on {drawn_from}."),
        gap,
    )
