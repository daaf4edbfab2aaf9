"""Each run's random sample, and which of people's labels may therefore go into a pass rate."""

from collections.abc import Collection, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec

from ratchet.files import read_state, write
from ratchet.recorder.store.store import Store
from ratchet.records import HAND_PICKED, Record, Score
from ratchet.text import digest

FEWEST_LABELS = 20  # passes and failures in a random sample, before it gives a pass rate

Verdict = bool | None  # None is "can't tell"


class Review(Record, frozen=True):
    """What is known of one run's labels beyond the labels in the store."""

    order: tuple[str, ...] = ()  # the episodes that a sample was drawn from, shuffled
    offered: int = 0  # how many of them, from the start, are the sample
    run_size: int = 0  # the episodes that the run had when the sample was drawn
    from_file: dict[str, Verdict] = {}  # these never change an episode's outcome
    drafted_from: frozenset[str] = frozenset()  # episodes that a rubric was drafted from
    drafted_at: float = 0.0

    @property
    def sample(self) -> tuple[str, ...]:
        return self.order[: self.offered]

    def counted(self, labelled: Collection[str], stored: Collection[str]) -> list[str]:
        """The sample up to its first gap, since people skip what is hard. Deleted episodes leave no gap."""
        return list(takewhile(labelled.__contains__, filter(stored.__contains__, self.sample)))

    def taught(self, episode_id: str, score: Score) -> bool:
        """Whether the judge that gave this score may have learnt from the episode's label."""
        return episode_id in self.drafted_from and score.at > self.drafted_at


def _path(store: Store, run_id: str) -> Path:
    return store.folder / "reviews" / f"{digest(run_id)}.json"


def load_review(store: Store, run_id: str) -> Review:
    return read_state(_path(store, run_id), Review) or Review()


def save_review(store: Store, run_id: str, review: Review) -> None:
    write(_path(store, run_id), msgspec.json.encode(review))


def samples_version(store: Store) -> int:
    """Changes whenever a review is saved."""
    files = (store.folder / "reviews").glob("*.json")
    return sum(path.stat().st_mtime_ns for path in files if path.stem != "picks") % 2**63


def label_verdicts(store: Store) -> dict[str, Verdict]:
    """The label that counts for each labelled episode, by id. It is None if nobody could tell."""
    select = """SELECT episode_id, arg_max(passed, ("at", passed)) FILTER (passed IS NOT NULL)
        FROM data.scores WHERE source = 'label' GROUP BY episode_id"""
    with store.read() as connection:
        return dict(connection.execute(select).fetchall())


def labelled_ids(store: Store, run_id: str) -> list[str]:
    """Of the run's episodes that someone has labelled passed or failed."""
    select = """SELECT episode_id FROM data.counted WHERE run_id = ? AND episode_id IN
        (SELECT episode_id FROM data.scores WHERE source = 'label' AND passed IS NOT NULL)"""
    return [row["episode_id"] for row in store.query(select, [run_id])]


def labels_needed(verdicts: Collection[Verdict], population: int) -> int:
    """How many more passes or failures a sample with these labels needs, to give a pass rate."""
    decided = sum(verdict is not None for verdict in verdicts)
    return max(0, min(FEWEST_LABELS - decided, population - len(verdicts)), int(not decided))


class RateBasis(NamedTuple):
    """Ids."""

    left_out: list[str]  # episodes whose outcome a pass rate leaves out
    undecided: list[str]  # episodes that it must allow to go either way
    sampled_runs: list[str]  # whose rate is that of a random sample


_LABELLED_RUNS = (
    "SELECT DISTINCT run_id FROM data.scores JOIN data.counted USING (episode_id) WHERE source = 'label'"
)
# `judged` is by a scorer or by the user's own code, whose labels have no author and are not in the sample.
_MARKED = f"""
WITH marks AS (
    SELECT episode_id AS id, bool_or(source = 'scorer') AS scored, bool_or(source = 'label') AS labelled,
        scored OR bool_or(source = 'label' AND name <> '{HAND_PICKED}' AND author = ''
            AND episode_id NOT IN (SELECT unnest($sample::VARCHAR[]))) AS judged
    FROM data.scores GROUP BY episode_id
), run AS (
    SELECT id, outcome, coalesce(COLUMNS('^(scored|labelled|judged)$'), false)
    FROM episodes LEFT JOIN marks USING (id) WHERE run_id = $run
)
SELECT bool_or(outcome = 'unscored' AND NOT labelled) AND bool_or(labelled AND NOT judged),
    list(id) FILTER (labelled AND NOT judged),
    list(id) FILTER (outcome <> 'unscored' AND NOT labelled AND NOT (SELECT bool_or(judged) FROM run)),
    list(id) FILTER (id IN (SELECT unnest($sample::VARCHAR[])))
FROM run"""


def rate_basis(store: Store) -> RateBasis:
    """In a run that people have labelled in part, a pass rate comes from the random sample.

    Their other labels are left out, and so are crashes outside the sample, which would otherwise count too
    often. This is decided for the whole run, so no filter can change it.
    """
    basis = RateBasis([], [], [])
    with store.read() as connection:
        runs = connection.execute(_LABELLED_RUNS).fetchall()
        verdicts: Mapping[str, Verdict] = label_verdicts(store) if runs else {}
        for (run_id,) in runs:
            review = load_review(store, run_id)
            [(in_part, labelled, stopped, stored)] = connection.execute(
                _MARKED, {"run": run_id, "sample": list(review.sample)}
            ).fetchall()
            counted = review.counted(verdicts, set(stored or ()))
            if labels_needed([verdicts[name] for name in counted], len(review.order)):
                counted = []
            if in_part:
                basis.sampled_runs.append(run_id)
                basis.left_out.extend({*labelled, *(stopped or ())} - set(counted))
            basis.undecided.extend(
                name for name in (counted if in_part else labelled or ()) if verdicts[name] is None
            )
    return basis
