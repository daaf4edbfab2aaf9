"""Scores a run's stored episodes again."""

import sys
from contextlib import redirect_stdout

from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait
from ratchet.config import Project
from ratchet.evalsets.running.rescoring import Rescoring
from ratchet.evalsets.suite import load_suite
from ratchet.recorder.store.store import Store


def prepare(run: str | None, suite: str | None, sample: int | None, max_cost: float | None) -> Rescoring:
    """Nothing is asked or changed yet."""
    project = Project.load()
    store = Store(project)
    chosen = store.run(run)
    own = chosen.suite if chosen.kind == "eval" else None
    scoring = load_suite(project, suite or own, may_be_empty=chosen.kind != "eval")
    rescoring = Rescoring(store, scoring, chosen, sample=sample, max_cost=max_cost)
    for warning in scoring.warnings:
        note(f"Warning: {warning}")
    return rescoring


def rescore(rescoring: Rescoring) -> None:
    with redirect_stdout(sys.stderr), progress("rescore", len(rescoring.episode_ids)) as advance:
        wait(rescoring.score(advance))
    rescoring.save()
