"""One look at a run: which conversations are compared, and the alerts that follow."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.analyzer.watching.alerts import (
    ANY_FAULT,
    DAY,
    MONTH,
    WEEK,
    Alert,
    decide,
    decide_silence,
    looks_a_month,
)
from ratchet.analyzer.watching.sample_audit import Sampler, audited, sample_of
from ratchet.analyzer.watching.timeline import Timeline, measure
from ratchet.recorder.store.store import Store
from ratchet.records import Run


class Watching(NamedTuple):
    """With no `baseline`, the run's last `window` is set against the one before it."""

    run: Run
    baseline: Run | None
    window: float | None  # seconds


class Sighting(NamedTuple):
    alerts: list[Alert]  # with those that have ended
    now: Timeline
    before: Timeline


async def look(
    store: Store, watching: Watching, known: Sequence[Alert], at: float, sampler: Sampler | None
) -> Sighting:
    run, baseline, window = watching
    with store.read():  # one snapshot, though a proxy goes on writing
        whole = Timeline.load(store, [run.id], at)
        if not len(whole):
            return Sighting(list(known), whole, whole)
        now = whole.last(window) if window else whole
        if baseline:
            before = Timeline.load(store, [baseline.id], at)
        else:
            before = whole.until(now.rows["time"][0]).last(window or WEEK)
        measures = list(measure(store, now, before))
    if run.kind == "live":
        known = decide_silence(known, whole.rows, at)
    elif run.kind == "import" and not baseline:  # a log is exported in batches, and may be a day behind
        known = decide_silence(known, whole.rows, max(run.finished_at or 0, at - DAY), least=DAY)
    looks, end = _looks(store, watching, at), float(now.rows["time"][-1])
    if sampler and len(before):
        await sampler.read(now, before)
        for alert in decide(known, [*measures, *audited(store, now, before)], looks, end)[len(known) :]:
            if _is_of_audit(alert):
                await sampler.ask(alert.name, sample_of(before))
    if len(before):
        measures += audited(store, now, before, sampled=bool(sampler))
    alerts = decide(known, measures, looks, end)
    is_named = any(_is_of_audit(alert) and alert.ended is None for alert in alerts)
    seen = {(one.kind, one.name): one.now for one in measures}
    begun = [
        replace(alert, example=now.example(seen[alert.kind, alert.name]))
        for alert in alerts[len(known) :]
        if not (alert.name == ANY_FAULT and is_named)
    ]
    return Sighting(alerts[: len(known)] + begun, now, before)


def _looks(store: Store, watching: Watching, at: float) -> float:
    """Each fresh run that is set against a baseline is a look of its own."""
    alike = [run for run in store.runs() if run.kind == watching.run.kind and run.created_at > at - MONTH]
    return max(looks_a_month(watching.window or WEEK), len(alike) if watching.baseline else 0)


def _is_of_audit(alert: Alert) -> bool:
    return alert.is_of_one_pattern and alert.name.startswith(ANY_FAULT)
