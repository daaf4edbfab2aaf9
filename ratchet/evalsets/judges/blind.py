"""A blind side-by-side review of the cases on which two runs got different verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from filelock import FileLock

from ratchet.errors import RatchetError
from ratchet.evalsets.judges.labels import bare_episodes, unit_of
from ratchet.evalsets.judges.sheets import as_judged, filled_rows, write_sheet
from ratchet.files import read_state, write
from ratchet.plain import bare
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.stats.pairing import match_cases
from ratchet.text import digest

Pick = Literal["A", "B", "same"]
_PICKS: dict[str, Pick] = {"a": "A", "b": "B"}
_PICKS |= dict.fromkeys(("same", "tie", "equal", "both", "neither", "="), "same")


class BlindPair(NamedTuple):
    """Two attempts at one case, without their steps. `after` and `favoured` give the sides away."""

    id: str
    a: Episode
    b: Episode
    after: Pick  # the side that is from the later run
    favoured: Pick  # the side that the scorers prefer


@dataclass(frozen=True)
class Preference:
    """What the reviewer made of the pairs."""

    pairs: int
    reviewed: int
    after: int  # pairs in which that run's attempt was picked
    before: int
    same: int
    with_scorers: int  # pairs in which the pick was the scorers' too
    p_value: float  # of a two-sided sign test between the runs


def blind_pairs(store: Store, before_run_id: str, after_run_id: str) -> list[BlindPair]:
    """One pair for each case or group whose verdict changed. Sides and order are shuffled, but repeatable."""
    before, after = (_verdicts(store, run_id) for run_id in (before_run_id, after_run_id))
    matched = match_cases(_hashes(before.values()), _hashes(after.values()))
    shared = [
        (before[matched[case], repeat], new)
        for (case, repeat), new in after.items()
        if case in matched and (matched[case], repeat) in before
    ]
    if not shared:
        raise RatchetError("These runs have no scored case in common. Name two runs of one suite.")
    pairs = []
    for old, new in shared:
        if old.outcome != new.outcome:
            a, b = sorted((old, new), key=lambda episode: digest(episode.id))
            sides: dict[str, Pick] = {a.id: "A", b.id: "B"}
            favoured = new if new.outcome == "passed" else old
            pairs.append(
                BlindPair(f"pair-{digest([a.id, b.id], 8)}", a, b, sides[new.id], sides[favoured.id])
            )
    return list({unit_of(pair.a): pair for pair in sorted(pairs, key=lambda pair: pair.id)}.values())


def _verdicts(store: Store, run_id: str) -> dict[tuple[str, int], Episode]:
    """The episodes that its scorers passed or failed, by case and repeat. Labels are left aside."""
    episodes = (episode.unlabelled() for episode in bare_episodes(store, run_id))
    return {(e.case_id, e.repeat): e for e in episodes if e.case_id and e.outcome in ("passed", "failed")}


def _hashes(episodes: Iterable[Episode]) -> dict[str, set[str]]:
    hashes = defaultdict[str, set[str]](set)
    for episode in episodes:
        hashes[episode.case_id or ""].update(filter(None, [episode.case_hash]))
    return hashes


def sides(store: Store, pairs: Sequence[BlindPair]) -> list[tuple[str, str]]:
    """The conversations A and B of each pair, as text with nothing that gives their runs away."""
    texts = list(map(as_judged, store.episodes([side.id for pair in pairs for side in (pair.a, pair.b)])))
    return list(zip(texts[::2], texts[1::2], strict=True))


def write_pairs(store: Store, pairs: Sequence[BlindPair], path: Path) -> bool:
    rows = [(pair.id, "", *texts) for pair, texts in zip(pairs, sides(store, pairs), strict=True)]
    return write_sheet(path, ("pair", "better", "A", "B"), rows)


def read_picks(path: Path, pairs: Sequence[BlindPair]) -> dict[str, Pick]:
    known = {pair.id for pair in pairs}
    picks: dict[str, Pick] = {}
    for place, row in filled_rows(path, "better"):
        if (pick := _PICKS.get(bare(row["better"]))) is None:
            raise RatchetError(f"{place}: `better` is {row['better']!r}. Write A, B or same.")
        if row.get("pair") not in known:
            raise RatchetError(f"{place} names no pair of these two runs. Check its `pair` and the runs.")
        if picks.setdefault(row["pair"], pick) != pick:
            raise RatchetError(f"{place} contradicts an earlier row for the same pair. Remove one.")
    if not picks:
        raise RatchetError(f"{path} has no picks. Write A, B or same in its `better` column.")
    return picks


def stored_picks(store: Store) -> dict[str, Pick]:
    """Those made in the dashboard, by pair id."""
    return read_state(_picks_path(store), dict[str, Pick]) or {}


def save_pick(store: Store, pair_id: str, pick: Pick) -> None:
    path = _picks_path(store)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        write(path, msgspec.json.encode(stored_picks(store) | {pair_id: pick}))


def _picks_path(store: Store) -> Path:
    return store.folder / "reviews" / "picks.json"


def unblind(pairs: Sequence[BlindPair], picks: Mapping[str, Pick]) -> Preference:
    from scipy.stats import binomtest

    reviewed = [pair for pair in pairs if pair.id in picks]
    counts = Counter(
        "same" if picks[pair.id] == "same" else "after" if picks[pair.id] == pair.after else "before"
        for pair in reviewed
    )
    decided = counts["after"] + counts["before"]
    return Preference(
        pairs=len(pairs),
        reviewed=len(reviewed),
        after=counts["after"],
        before=counts["before"],
        same=counts["same"],
        with_scorers=sum(picks[pair.id] == pair.favoured for pair in reviewed),
        p_value=float(binomtest(counts["after"], decided).pvalue) if decided else 1.0,
    )
