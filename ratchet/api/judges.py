"""`ratchet agreement`, `rubric` and `review`: how far a judge can be trusted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ratchet.api.waiting import wait
from ratchet.api.workspace import Workspace
from ratchet.config import Project
from ratchet.evalsets.judges import blind
from ratchet.evalsets.judges.agreement import Agreement, NothingToMeasure, measure
from ratchet.evalsets.judges.blind import BlindPair, Pick, Preference, save_pick
from ratchet.evalsets.judges.rubric import Draft, draft_rubric
from ratchet.evalsets.judges.sample import review_sample, write_sample
from ratchet.evalsets.suite import load_suite
from ratchet.recorder.store.reviews import load_review
from ratchet.recorder.store.store import Store
from ratchet.text import digest

__all__ = ["Agreement", "BlindReview", "Pick", "Sheet", "save_pick"]


@dataclass(frozen=True)
class Sheet:
    """A file for a person to fill in."""

    runs: tuple[str, ...]  # ids
    rows: list[str]  # the ids of its episodes or pairs
    path: Path
    written: bool  # False if it was there already, or would be empty


def agreement(project: Project, run: str | None, scorer: str, labels: Path | None, random: bool) -> Agreement:
    store = Store(project)
    return measure(store, store.run(run).id, scorer, labels, random=random)


def run_agreement(workspace: Workspace, run_id: str, scorer: str) -> Agreement | None:
    """With the labels that are known. None if no episode has both a label and a verdict."""
    review = load_review(workspace.store, run_id)
    if workspace.runs[run_id].labelled or review.from_file:
        key = scorer, len(review.from_file), review.drafted_at
        with suppress(NothingToMeasure):
            return workspace.keep(
                "agreement", [run_id], key, partial(measure, workspace.store, run_id, scorer)
            )
    return None


def sample_sheet(project: Project, run: str | None, size: int, scorer: str) -> Sheet:
    """A random sample to label, in the working folder."""
    store = Store(project)
    run_id = store.run(run).id
    ids = review_sample(store, run_id, size, scorer)
    path = Path(f"labels-{digest(run_id, 6)}-{len(ids)}.csv")
    return Sheet((run_id,), ids, path, write_sample(store, run_id, ids, path))


def rubric(project: Project, run: str | None, labels: Path | None, suite: str | None) -> Draft:
    """`suite` lends its judge's model. The default is the run's."""
    store = Store(project)
    chosen = store.run(run)
    own = chosen.suite if chosen.suite in project.config.suites else None
    return wait(draft_rubric(store, load_suite(project, suite or own, may_be_empty=True), chosen.id, labels))


def pairs_sheet(project: Project, before: str, after: str) -> Sheet:
    """The changed cases of two runs, side by side, in the working folder."""
    store = Store(project)
    runs = store.run(before).id, store.run(after).id
    pairs = blind.blind_pairs(store, *runs)
    ids = [pair.id for pair in pairs]
    path = Path(f"review-{digest(ids, 6)}.csv")
    return Sheet(runs, ids, path, bool(pairs) and blind.write_pairs(store, pairs, path))


def preference(project: Project, before: str, after: str, picks: Path) -> Preference:
    store = Store(project)
    pairs = blind.blind_pairs(store, store.run(before).id, store.run(after).id)
    return blind.unblind(pairs, blind.read_picks(picks, pairs))


@dataclass(frozen=True)
class BlindReview:
    """The changed cases of two runs, and the picks that have been made in the dashboard."""

    pairs: Sequence[BlindPair]
    picks: Mapping[str, Pick]  # by pair id
    store: Store

    def sides(self, place: int) -> tuple[str, str]:
        return blind.sides(self.store, [self.pairs[place]])[0]

    def preference(self) -> Preference:
        return blind.unblind(self.pairs, self.picks)


def blind_review(workspace: Workspace, before_id: str, after_id: str) -> BlindReview:
    compute = partial(blind.blind_pairs, workspace.store, before_id, after_id)
    pairs = workspace.keep("pairs", [before_id, after_id], None, compute)
    return BlindReview(pairs, blind.stored_picks(workspace.store), workspace.store)
