"""`ratchet.watch`, and what earlier looks found."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from msgspec.structs import replace

from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.analyzer.watching.alerts import HOUR, WEEK, Alert
from ratchet.analyzer.watching.follow_ups import Aim, FollowUp, follow_up
from ratchet.analyzer.watching.looking import Sighting, Watching, look
from ratchet.analyzer.watching.sample_audit import Sampler, read_by_audits
from ratchet.analyzer.watching.watch_file import WatchRecord, load_watches, save_watch
from ratchet.api.terminal import note
from ratchet.api.waiting import wait
from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import state_path
from ratchet.llm.models import LOCAL
from ratchet.optimizer.proposals.proposals import load_all
from ratchet.recorder.store.store import Store
from ratchet.reporting.watch import (
    NEEDS_READING,
    alert_sentence,
    follow_up_sentence,
    message,
    proposal_sentence,
)
from ratchet.results import Frame, PathLike, RunReference, frame_of, plain
from ratchet.values import seconds_in

if TYPE_CHECKING:
    from ratchet.api.webhook import Webhook

__all__ = ["Alert", "FollowUp", "WatchRecord", "WatchResult", "stored_watches", "watch"]

MAX_COST = 10.0  # of the analyst's reading in one look, if it has a price
_ENDED_KEPT = 100  # alerts


@dataclass(frozen=True)
class WatchResult:
    run_id: str
    alerts: list[Alert]  # the problems that last
    follow_ups: list[FollowUp]
    conversations: int
    baseline_conversations: int
    posted: bool
    cost: float  # of the analyst's reading, and of a proposal
    errors: list[str]
    exit_status: int

    def frame(self) -> Frame:
        """One row for each alert."""
        return frame_of(self.to_dict()["alerts"])

    def to_dict(self) -> dict[str, Any]:
        document = plain(vars(self))
        for entry, alert in zip(document["alerts"], self.alerts, strict=True):
            entry |= {"text": alert_sentence(alert)}
        for entry, followed in zip(document["follow_ups"], self.follow_ups, strict=True):
            entry |= {"text": follow_up_sentence(followed)}
        return document


def watch(
    run: RunReference,
    *,
    baseline: RunReference | None = None,
    window: str | None = None,
    webhook: str | None = None,
    propose: bool = False,
    max_cost: float | None = None,
    dismiss: bool = False,
    folder: PathLike = ".",
) -> WatchResult:
    """Compare a run with a baseline, or its last `window` with the one before, and alert on what got worse.

    The arguments are the options of `ratchet watch`. It changes none of your files.
    """
    project = Project.load(Path(folder), required=False)
    store, hook = Store(project), _webhook(webhook)
    watching = _watching(store, run, baseline, window)
    sampler = _sampler(store, max_cost)
    with FileLock(state_path(project.root, "watch.json").with_suffix(".lock")):
        record = _recalled(project, watching)
        seen = wait(look(store, watching, record.alerts, record.looked_at, sampler))
        alerts = [_dismissed(alert, record) for alert in seen.alerts] if dismiss else seen.alerts
        proposal_cost = 0.0
        if propose and len(seen.now):
            left = sampler.left if max_cost and sampler else max_cost
            alerts, proposal_cost = _with_proposal(project, watching.run.id, seen, alerts, left)
        if sampler and max_cost:
            sampler.set_aside(proposal_cost)
        record = replace(record, alerts=alerts)
        save_watch(project.root, record)
        owed = list(filter(_is_owed, alerts))
        failure = ""
        if hook and owed:
            record, failure = _post(hook, record, owed)
            save_watch(project.root, record)
        followed = [
            wait(follow_up(store, aim, watching, record.looked_at, sampler)) for aim in _aims(project)
        ]
        save_watch(project.root, replace(record, follow_ups=followed))
    if sampler and sampler.capped:
        note("The cost cap cut the analyst's sample short. The next look reads on.")
    if not sampler and _lacks_an_audit(project, seen):
        note(f"The audit's patterns were not compared, since no model has read both sides. {NEEDS_READING}")
    blind = _why_blind(seen, watching)
    errors = [*dict.fromkeys(sampler.errors if sampler else ()), *filter(None, [blind, failure])]
    for error in errors:
        note(f"Error: {error}")
    lasting = [alert for alert in record.alerts if alert.ended is None]
    return WatchResult(
        run_id=watching.run.id,
        alerts=lasting,
        follow_ups=followed,
        conversations=len(seen.now),
        baseline_conversations=len(seen.before),
        posted=bool(hook and owed and not failure),
        cost=proposal_cost + (sampler.spent if sampler else 0.0),
        errors=errors,
        exit_status=1 if lasting and not failure else 3 if errors else 0,
    )


def stored_watches(project: Project) -> list[WatchRecord]:
    """The alerts and follow-ups of each watched run, the latest look first. It computes nothing."""
    return load_watches(project.root)


def _webhook(url: str | None) -> "Webhook | None":
    if url is None:
        return None
    from ratchet.api.webhook import Webhook

    return Webhook(url)


def _watching(store: Store, run: RunReference, baseline: RunReference | None, window: str | None) -> Watching:
    seconds = seconds_in(window, "--window") if window is not None else None if baseline else WEEK
    if seconds == 0:
        raise RatchetError("--window should be an hour or more, such as 12h or 7d.")
    chosen = store.run(run)
    base = None if baseline is None else store.run(baseline)
    if base and base.id == chosen.id:
        raise RatchetError("--baseline is the run itself. Leave it out to compare the run with its own past.")
    return Watching(chosen, base, seconds)


def _sampler(store: Store, max_cost: float | None) -> Sampler | None:
    project = store.project
    if max_cost is not None and not max_cost > 0:
        raise RatchetError("--max-cost should be more than 0.")
    if not project.config.analyst.model_fields_set:
        return None
    analyst = project.analyst()
    if max_cost is None and analyst.model in project.config.prices:
        max_cost = MAX_COST
    elif max_cost is None and not analyst.model.startswith(LOCAL):
        note(f"{analyst.model} has no price, so only the samples' size caps the cost. Add it to `prices`.")
    return Sampler(store, analyst, max_cost)


def _recalled(project: Project, watching: Watching) -> WatchRecord:
    run, base, window = watching
    name, base_name = run.title, base.title if base else None
    fresh = WatchRecord(name, run.id, base_name, window, time.time(), [], [])
    for earlier in load_watches(project.root):
        if earlier.key == fresh.key:
            alerts = earlier.alerts
            # What ended in another run of the same name says nothing of this one.
            first_kept = len(alerts) - (_ENDED_KEPT if earlier.run_id == run.id else 0)
            kept = [a for n, a in enumerate(alerts) if n >= first_kept or a.ended is None or _is_owed(a)]
            return replace(fresh, alerts=kept, follow_ups=earlier.follow_ups)
    return fresh


def _dismissed(alert: Alert, record: WatchRecord) -> Alert:
    """After two windows, both sides hold the new normal."""
    if alert.ended is not None:
        return alert
    now = record.looked_at
    return replace(alert, ended=now, quiet_until=now + 2 * (record.window or WEEK))


def _with_proposal(
    project: Project, run_id: str, seen: Sighting, alerts: list[Alert], max_cost: float | None
) -> tuple[list[Alert], float]:
    """Seeks one for the pattern that grew most, and returns its cost too.

    Patterns that come with that one are often the same fault, seen another way.
    """
    from ratchet.api.optimize import optimize

    waiting = [a for a in alerts if a.is_of_one_pattern and a.ended is None and not a.proposed]
    if not waiting:
        return alerts, 0.0
    largest = max(waiting, key=lambda alert: alert.now.rate - alert.before.rate)
    try:
        found = optimize(
            backtest=run_id,
            folder=project.root,
            since=float(seen.now.rows["time"][0]),
            pattern=largest.name,
            detectors=project.config.analysis.detectors if largest.name.startswith("custom-") else (),
            max_cost=max_cost,
        )
        proposal, why, cost = next(iter(found.proposals), None), found.message, found.cost or 0.0
    except RatchetError as error:
        proposal, why, cost = None, str(error), 0.0
    note(why if proposal else f"No patch was proposed. {why}")
    told = {alert: replace(alert, proposed="A patch was sought for a larger pattern.") for alert in waiting}
    told[largest] = replace(largest, proposal=proposal and proposal.id, proposed=proposal_sentence(proposal))
    return [told.get(alert, alert) for alert in alerts], cost


def _is_owed(alert: Alert) -> bool:
    return alert.message == "failed" or (alert.message == "none" and alert.ended is None)


def _post(hook: "Webhook", record: WatchRecord, owed: list[Alert]) -> tuple[WatchRecord, str]:
    """The record with what came of it, and why it failed if it did."""
    failure = ""
    try:
        wait(hook.post(message(record.run, owed)))
    except CannotJudge as error:
        failure = str(error)
    told = [replace(a, message="failed" if failure else "sent") if a in owed else a for a in record.alerts]
    return replace(record, alerts=told), failure


def _aims(project: Project) -> Iterator[Aim]:
    for proposal in load_all(project, note):
        if proposal.status == "accepted":
            logs = proposal.backtest.run_id if proposal.backtest else None
            titles = {target.id: target.title for target in proposal.targets}
            patterns = dict.fromkeys(edit.pattern for edit in proposal.edits if edit.pattern)
            for pattern in patterns or [""]:
                yield Aim(proposal.id, pattern, titles.get(pattern, pattern), proposal.history[-1].at, logs)


def _lacks_an_audit(project: Project, seen: Sighting) -> bool:
    notebook = load_notebook(project.root)
    return bool(notebook.findings and len(seen.before)) and not any(
        read_by_audits(notebook, seen.now, seen.before)
    )


def _why_blind(seen: Sighting, watching: Watching) -> str:
    if not len(seen.now):
        return "Nothing was compared: the run has no conversations yet."
    if len(seen.before):
        return ""
    if watching.baseline:
        return "Nothing was compared: the baseline has no conversations."
    times, fix = seen.now.rows["time"], "Give a shorter --window, or"
    if times[-1] - times[0] < HOUR:
        fix = "These have no timestamps, or are all from one hour, so"
    return f"Nothing was compared: there are no earlier conversations. {fix} name a run with --baseline."
