"""A random sample of a run to label, and the pass rate that its labels and a judge give together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ratchet.errors import RatchetError
from ratchet.evalsets.judges.labels import (
    ID_PREFIX,
    LABEL_WORDS,
    Label,
    known_labels,
    score_of,
    scored_episodes,
    scorer_names,
    unit_of,
)
from ratchet.evalsets.judges.sheets import as_judged, write_sheet
from ratchet.recorder.store.reviews import (
    FEWEST_LABELS,
    Review,
    Verdict,
    label_verdicts,
    labels_needed,
    load_review,
    save_review,
)
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.splits import shuffled
from ratchet.stats.corrected import RateEstimate, corrected_rate, labelled_rate
from ratchet.stats.rates import Interval


@dataclass(frozen=True)
class CorrectedRate:
    """The pass rate that labelling every episode would give, estimated from a random sample of labels."""

    rate: float
    interval: Interval
    episodes: int  # that the sample was drawn from
    labels: int
    judge_rate: float  # uncorrected
    labels_rate: float  # from the sample's labels alone
    labels_interval: Interval


@dataclass(frozen=True)
class SampleProgress:
    """How far the labels on a run's random sample go, and the pass rate that they give alone."""

    sample: list[str]  # episode ids, in the order in which to label them
    episodes: int  # that the sample was drawn from
    newer: int  # episodes that the run has gained since
    labels: int  # that count: those up to the sample's first gap
    needed: int  # more labels, before there is a rate
    first_gap: str | None  # an episode without a label that keeps later labels from counting
    estimate: RateEstimate | None


def review_sample(store: Store, run_id: str, size: int = 30, scorer: str = "judge") -> list[str]:
    """The ids of a random sample of the episodes that `scorer` scored, or else of the whole run.

    The first call fixes what is drawn from, so a run that grows keeps its sample. A larger `size` extends
    the sample. Label the episodes in order: the labels up to the first gap count as random.
    """
    saved = load_review(store, run_id)
    review = saved if saved.order else _drawn(store, run_id, saved, scorer)
    if (offered := min(size, len(review.order))) > saved.offered:
        save_review(store, run_id, replace(review, offered=offered))
    return list(review.order[:size])


def renew_sample(store: Store, run_id: str) -> None:
    """Draw from the run as it is now. The order is fixed, so newer episodes fall in among the labelled."""
    save_review(store, run_id, _drawn(store, run_id, load_review(store, run_id), "judge"))


def _drawn(store: Store, run_id: str, review: Review, scorer: str) -> Review:
    every = _units(store, run_id)
    if not every:
        raise RatchetError("This run has no episodes to review. Name another run.")
    episodes = scored_episodes(store, run_id) if scorer in scorer_names(store, run_id) else {}
    judged = [name for name, episode in episodes.items() if score_of(episode, scorer)]
    return replace(review, order=tuple(shuffled(run_id, judged or every, "review")), run_size=len(every))


def _units(store: Store, run_id: str) -> dict[str, str]:
    """`unit_of` for each of a run's episodes, by id."""
    select = """SELECT id, coalesce(nullif("group", ''), nullif(case_id, ''), id)
        FROM data.episodes SEMI JOIN data.counted USING (ep) WHERE run_id = ?"""
    with store.read() as connection:
        return dict(connection.execute(select, [run_id]).fetchall())


def sample_progress(store: Store, run_id: str) -> SampleProgress | None:
    """None if no sample has been drawn."""
    review = load_review(store, run_id)
    units = _units(store, run_id) if review.order else {}
    population = [name for name in review.order if name in units]
    if not population:
        return None
    verdicts = label_verdicts(store)
    sample = [name for name in review.sample if name in units]
    counted = [verdicts[name] for name in review.counted(verdicts, units)]
    rest = sample[len(counted) :]
    estimate, needed = None, labels_needed(counted, len(population))
    if needed:  # the labels beyond a gap count once it is filled
        needed = max(1, needed - sum(verdicts.get(name) is not None for name in rest[:needed]))
    else:
        estimate = labelled_rate(counted, len(population), len({units[name] for name in population}))
    return SampleProgress(
        sample=sample,
        episodes=len(population),
        newer=max(0, len(units) - review.run_size),
        labels=len(counted),
        needed=needed,
        first_gap=rest[0] if any(name in verdicts for name in rest) else None,
        estimate=estimate,
    )


def write_sample(store: Store, run_id: str, episode_ids: Sequence[str], path: Path) -> bool:
    """A sheet to label, with the labels that are known. The judge's verdicts are left out."""
    episodes = {episode.id: episode for episode in store.episodes(episode_ids)}
    known = known_labels(episodes, load_review(store, run_id))
    rows = []
    for name in filter(episodes.__contains__, episode_ids):
        label = known.get(name)
        cells = [LABEL_WORDS[label.passed], label.comment] if label else ["", ""]
        is_safe = name[0].isalpha() or any(letter.isalpha() for letter in name.replace("e", ""))
        rows.append([name if is_safe else ID_PREFIX + name, *cells, as_judged(episodes[name])])
    return write_sheet(path, ("episode", "label", "comment", "conversation"), rows)


def random_labels(
    episodes: Mapping[str, Episode], labels: Mapping[str, Label], review: Review, scorer: str, declared: bool
) -> tuple[list[str], list[str]]:
    """The ids that the sample was drawn from, and those of them whose labels count as random.

    Labels are random if the caller has `declared` so, if every episode has one, or if they are the sample's.
    """
    judged = [name for name, episode in episodes.items() if score_of(episode, scorer)]
    if declared or labels.keys() >= set(judged):
        return judged, [name for name in judged if name in labels]
    return [name for name in review.order if name in episodes], review.counted(labels, episodes)


def correct(
    population: Sequence[Episode], sample: Mapping[str, Verdict], scorer: str
) -> CorrectedRate | None:
    """None with too few labels. Episodes with no verdict are a stratum of their own."""
    verdicts = {e.id: score.passed if (score := score_of(e, scorer)) else None for e in population}
    counts = Counter(verdicts.values())
    if (
        sum(label is not None for label in sample.values()) < FEWEST_LABELS
        or not counts[True] + counts[False]
    ):
        return None
    units = len(set(map(unit_of, population)))
    corrected = corrected_rate(counts, [(verdicts[name], passed) for name, passed in sample.items()], units)
    alone = labelled_rate(list(sample.values()), len(population), units)
    return CorrectedRate(
        rate=corrected.rate,
        interval=corrected.interval,
        episodes=len(population),
        labels=len(sample),
        judge_rate=counts[True] / (counts[True] + counts[False]),
        labels_rate=alone.rate,
        labels_interval=alone.interval,
    )
