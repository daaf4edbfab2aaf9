"""How well a scorer, usually a judge, agrees with the user's own labels."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from ratchet.errors import RatchetError
from ratchet.evalsets.judges.labels import (
    known_labels,
    read_labels,
    score_of,
    scored_episodes,
    unit_of,
)
from ratchet.evalsets.judges.sample import CorrectedRate, correct, random_labels
from ratchet.recorder.store.reviews import Verdict, load_review, save_review
from ratchet.recorder.store.store import Store
from ratchet.stats.rates import Interval, clustered_wilson
from ratchet.text import listed

# By label and verdict.
_CELLS = {
    (True, True): "true_pass",
    (True, False): "false_fail",
    (False, True): "false_pass",
    (False, False): "true_fail",
}


class NothingToMeasure(RatchetError):
    """No episode has both a label and a verdict."""


class Judged(NamedTuple):
    """A labelled episode, and the scorer's verdict on it if there is one."""

    episode_id: str
    unit: str
    label: Verdict
    verdict: bool | None


@dataclass(frozen=True)
class Agreement:
    """A scorer's verdicts held against labels."""

    scorer: str
    episodes: int  # with both a label and a verdict
    no_verdict: int  # labelled, but the scorer broke or did not run
    agreement: float
    interval: Interval | None
    kappa: float | None
    confusion: dict[str, int]
    by_cell: dict[str, list[str]]  # the ids of the episodes that `confusion` counts
    disagreements: list[str]  # episode ids
    undecided: int = 0  # labels left out because they say "can't tell"
    drafted_from: int = 0  # labels left out because a rubric was drafted from them
    corrected: CorrectedRate | None = None  # None without enough labels from a random sample
    to_label: list[str] = field(default_factory=list)  # the random sample's episodes that have no label


def cohens_kappa(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """None if both sides always gave the same one verdict, when chance explains everything."""
    first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    observed = sum(a == b for a, b in pairs) / len(pairs)
    return None if chance == 1 else (observed - chance) / (1 - chance)


def agreement_of(scorer: str, labelled: Sequence[Judged]) -> Agreement | None:
    """None if no episode has a verdict."""
    decided = [one for one in labelled if one.label is not None]
    both = [one for one in decided if one.verdict is not None]
    if not both:
        return None
    pairs = [(bool(one.label), bool(one.verdict)) for one in both]
    units: dict[str, list[bool]] = defaultdict(list)
    for one in both:
        units[one.unit].append(one.verdict == one.label)
    by_cell: dict[str, list[str]] = {cell: [] for cell in _CELLS.values()}
    for one, pair in zip(both, pairs, strict=True):
        by_cell[_CELLS[pair]].append(one.episode_id)
    return Agreement(
        scorer=scorer,
        episodes=len(both),
        no_verdict=len(decided) - len(both),
        undecided=len(labelled) - len(decided),
        agreement=sum(label == verdict for label, verdict in pairs) / len(both),
        interval=clustered_wilson([(sum(agreed), len(agreed)) for agreed in units.values()]),
        kappa=cohens_kappa(pairs),
        confusion={cell: len(ids) for cell, ids in by_cell.items()},
        by_cell=by_cell,
        disagreements=[one.episode_id for one in both if one.verdict != one.label],
    )


def measure(
    store: Store, run_id: str, scorer: str = "judge", labels_file: Path | None = None, *, random: bool = False
) -> Agreement:
    """The labels are the file's, or else all that are known. `random` says that they are a random sample."""
    episodes = scored_episodes(store, run_id)
    names = sorted({score.name for episode in episodes.values() for score in episode.current_scores()})
    if scorer not in names:
        raise RatchetError(f"This run has no scores called {scorer!r}. It has: {listed(names) or 'none'}.")
    review = load_review(store, run_id)
    labels = read_labels(labels_file, episodes) if labels_file else known_labels(episodes, review)
    labelled = {}
    for name, label in labels.items():
        score = score_of(episodes[name], scorer)
        if not (score and review.taught(name, score)):
            labelled[name] = Judged(
                name, unit_of(episodes[name]), label.passed, score.passed if score else None
            )
    found = agreement_of(scorer, list(labelled.values()))
    if found is None:
        raise NothingToMeasure(
            f"No episode has both a label and a verdict from {scorer}. Get episodes to label with "
            "`ratchet agreement --sample 30`, and give the file back with --labels."
        )
    if labels_file:
        from_file = review.from_file | {name: label.passed for name, label in labels.items()}
        with suppress(OSError):  # a store that cannot be written can still be measured
            save_review(store, run_id, msgspec.structs.replace(review, from_file=from_file))
    population, drawn = random_labels(episodes, labels, review, scorer, random)
    sample = {name: labels[name].passed for name in drawn if name in labelled}
    return replace(
        found,
        drafted_from=len(labels) - len(labelled),
        corrected=correct([episodes[name] for name in population], sample, scorer),
        to_label=[name for name in review.sample if name in episodes and name not in labels],
    )
