"""Reads two stored runs and pairs their episodes, so that both sides are judged in the same way."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from ratchet.recorder.store.reviews import labelled_ids
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, ExpectedCall, Outcome, Run
from ratchet.slices import slices_of
from ratchet.stats.paired import Pair
from ratchet.stats.pairing import by_unit, match_cases, without_errors
from ratchet.stats.spending import Spent

Metric = Literal["pass", "score"]

# Episodes without a case id pair up by their first user message. `input` has only its first 500 characters.
_ATTEMPTS = """
SELECT coalesce(case_id, 'input:' || nullif(first_message, '')) AS case_id, id, "group", case_hash,
    coalesce(first_message, input), outcome, score, tags, expected, expected_calls,
    coalesce(TRY_CAST(meta ->> 'cached' AS INTEGER), 0), cost, input_tokens, output_tokens, latency_ms
FROM episodes LEFT JOIN (
    SELECT ep, arg_min(content, step) AS first_message FROM data.steps
    WHERE kind = 'user' AND ep IN (
        SELECT ep FROM data.episodes WHERE run_id = $run AND (case_id IS NULL OR length(input) >= 500))
    GROUP BY ep) USING (ep)
WHERE run_id = $run ORDER BY 1, ep
"""
_SCORED = (
    "FROM data.scores JOIN data.counted USING (episode_id) WHERE run_id = ? AND source = 'scorer' LIMIT 1"
)


class Scored(NamedTuple):
    """What a comparison needs of an episode."""

    id: str
    group: str | None
    case_hash: str | None
    input: str
    outcome: Outcome
    score: float | None
    tags: list[str]
    expected: str | None  # this and the next as JSON
    expected_calls: str | None
    cached: int
    spent: Spent


class Side:
    """One run's attempts, by case. A run that no scorer saw has only its labels to go by."""

    def __init__(self, store: Store, run: Run) -> None:
        self.cases: dict[str, list[Scored]] = defaultdict(list)
        self.nameless = 0
        with store.read() as connection:
            for case, *row in connection.execute(_ATTEMPTS, {"run": run.id}).fetchall():
                if case is None:
                    self.nameless += 1
                else:
                    self.cases[case].append(Scored._make([*row[:-4], Spent(*row[-4:])]))
            self.has_scorers = bool(connection.execute(_SCORED, [run.id]).fetchall())
            self.labelled = set(labelled_ids(store, run.id))
            reviewed = store.episodes_in_turn(list(self.labelled) if self.has_scorers else [])
            self._unlabelled = {e.id: (e.outcome, e.score) for e in map(Episode.unlabelled, reviewed)}

    def drop_labels(self, case: str) -> int:
        """Go back to the scorers' verdicts on a case. Returns the number of labels left out."""
        attempts = self.cases[case]
        for index, attempt in enumerate(attempts):
            if verdict := self._unlabelled.get(attempt.id):
                attempts[index] = attempt._replace(outcome=verdict[0], score=verdict[1])
        return sum(attempt.id in self._unlabelled for attempt in attempts)

    def scores(self, case: str, metric: Metric) -> list[float | None]:
        """None for an errored attempt. Unscored ones are left out."""

        def value(attempt: Scored) -> float | None:
            if attempt.outcome == "errored":
                return None
            return (
                float(attempt.outcome == "passed") if metric == "pass" else min(1, max(0, attempt.score or 0))
            )

        return [value(attempt) for attempt in self.cases[case] if attempt.outcome != "unscored"]

    def hashes(self, case: str) -> set[str]:
        return {attempt.case_hash for attempt in self.cases[case] if attempt.case_hash}


@dataclass
class Pairing:
    """The cases that both runs scored, and those left out. Each goes by its id in the new run."""

    base: Side
    new: Side
    left_out: dict[str, list[str]]
    cases: dict[str, Pair] = field(default_factory=dict)
    labels_left_out: int = 0

    def episodes(self, case: str) -> list[Scored]:
        return self.base.cases[case] + self.new.cases[case]

    def units(self, cases: Iterable[str]) -> list[Pair]:
        """One pair for each case that has no group, and one for each group. The new run's groups win."""

        def unit(case: str) -> object:
            return next((one.group for one in reversed(self.episodes(case)) if one.group), (case,))

        return by_unit((unit(case), self.cases[case]) for case in cases)

    def slices(self) -> dict[str, list[Pair]]:
        """The units of each tag, expected label and expected tool, without their errored episodes."""
        described = [_described(case, self.new.cases[case][0]) for case in self.cases]
        found = {}
        for name, members in slices_of(described).items():
            units = self.units(episode.case_id or "" for episode in members)
            scored = map(without_errors, units)
            if whole := [unit for unit in scored if unit.base and unit.new]:
                found[name] = whole
        return found

    def unlike_requests(self) -> int:
        """How many cases that only an id pairs open with a different request in each run."""
        count = 0
        for case in self.cases:
            if not (self.base.hashes(case) and self.new.hashes(case)):
                old, now = ({a.input for a in side.cases[case] if a.input} for side in (self.base, self.new))
                count += bool(old and now) and old.isdisjoint(now)
        return count


def pair_runs(store: Store, base_run: Run, new_run: Run, metric: Metric) -> Pairing:
    """Labels count for a case only if all its episodes in both runs have one."""
    with store.read():
        base, new = Side(store, base_run), Side(store, new_run)
    matched = match_cases(*({case: side.hashes(case) for case in side.cases} for side in (base, new)))
    taken = set(matched.values())
    left_out = {
        "only_in_base": [case for case in base.cases if case not in taken and case not in new.cases],
        "only_in_new": [case for case in new.cases if case not in matched and case not in base.cases],
        "changed": [case for case in new.cases if case not in matched and case in base.cases],
        "unscored": [],
    }
    base.cases = {case: base.cases[matched[case]] for case in new.cases if case in matched}
    found, labelled = Pairing(base, new, left_out), base.labelled | new.labelled
    for case in base.cases:
        if labelled and not labelled.issuperset(episode.id for episode in found.episodes(case)):
            found.labels_left_out += base.drop_labels(case) + new.drop_labels(case)
        pair = Pair(base.scores(case, metric), new.scores(case, metric))
        if pair.base and pair.new:
            found.cases[case] = pair
        else:
            left_out["unscored"].append(case)
    return found


def _described(case: str, attempt: Scored) -> Episode:
    """With only what decides its slices."""
    calls = msgspec.json.decode(attempt.expected_calls or "null", type=tuple[ExpectedCall, ...] | None)
    expected = msgspec.json.decode(attempt.expected or "null")
    return Episode(
        attempt.id, case_id=case, tags=tuple(attempt.tags), expected=expected, expected_calls=calls
    )
