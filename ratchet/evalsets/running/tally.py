"""The figures of a run, kept up as its episodes arrive so that none need stay in memory."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ratchet.evalsets.recorded_path import has_left
from ratchet.evalsets.running.classification import ConfusionMatrix
from ratchet.evalsets.running.eval_plan import Plan
from ratchet.evalsets.running.report_rows import ReportRow
from ratchet.records import Episode, Score
from ratchet.slices import slices_of
from ratchet.stats.rates import Interval
from ratchet.stats.spending import Spent
from ratchet.stats.summary import CaseCounts, Summary, summarise

_EXAMPLES = 20


@dataclass
class ScorerRate:
    """One scorer's verdicts. As in the run's own figures, an error counts as a failure and a score of 0."""

    episodes: int = 0
    passed: int = 0
    errored: int = 0
    pass_rate: float = 0.0
    mean_score: float = 0.0

    def add(self, score: Score) -> None:
        self.episodes += 1
        self.passed += bool(score.passed)
        self.errored += score.error
        self.pass_rate = self.passed / self.episodes
        value = float(bool(score.passed)) if score.value is None else score.value
        self.mean_score += (value - self.mean_score) / self.episodes


@dataclass(frozen=True)
class SliceRate:
    """The cases that have one tag, expected label or expected tool."""

    name: str
    cases: int
    pass_rate: float
    interval: Interval | None


class Tally:
    """With `keep_rows` it also keeps a row for each episode, and otherwise only a few examples."""

    def __init__(self, plan: Plan, redact: Callable[[str], str], *, keep_rows: bool) -> None:
        self.counts = {case.id: CaseCounts(case.unit, 0, 0, 0, 0) for case in plan.cases}
        self.unlabelled = dict(self.counts)  # as the scorers alone would have it
        self.labels = 0
        self.unscorable: set[str] = set()  # cases in which a scorer broke
        self.cached = 0
        self.left_the_path = 0
        self.scorers: dict[str, ScorerRate] = defaultdict(ScorerRate)
        self.confusions = ConfusionMatrix(plan.suite)
        self.slices = {redact(name): [c.id for c in cases] for name, cases in slices_of(plan.cases).items()}
        self.spent: list[Spent] = []
        self.rows: list[ReportRow] = []
        self.examples: dict[str, list[ReportRow]] = {"errored": [], "failed": []}
        self._score = 0.0
        self._redact, self._keep_rows = redact, keep_rows

    @property
    def summary(self) -> Summary:
        return summarise(counts for counts in self.counts.values() if any(counts[1:]))

    @property
    def mean_score(self) -> float | None:
        summary = self.summary
        return None if summary.pass_rate is None else self._score / (summary.episodes - summary.unscored)

    def slice_rates(self) -> list[SliceRate]:
        """The weakest first."""
        rates = []
        for name, cases in self.slices.items():
            counts = [self.counts[case] for case in cases if any(self.counts[case][1:])]
            if (summary := summarise(counts)).pass_rate is not None:
                rates.append(SliceRate(name, len(counts), summary.pass_rate, summary.interval))
        return sorted(rates, key=lambda rate: (rate.pass_rate, -rate.cases, rate.name))

    def add(self, episode: Episode) -> None:
        case, outcome, unlabelled = episode.case_id or "", episode.outcome, episode.unlabelled()
        self.counts[case] = self.counts[case].with_one(outcome)
        self.unlabelled[case] = self.unlabelled[case].with_one(unlabelled.outcome)
        self.labels += unlabelled is not episode
        self.cached += episode.meta.get("cached", 0)
        self.left_the_path += has_left(episode)
        self.confusions.add(episode)
        self._score += episode.score or 0
        for score in episode.current_scores():
            if score.error:
                self.unscorable.add(case)
            if score.error or score.passed is not None:
                self.scorers[score.name].add(score)
        if outcome != "errored":
            self.spent.append(
                Spent(episode.cost, episode.input_tokens, episode.output_tokens, episode.latency_ms)
            )
        if self._keep_rows:
            self.rows.append(ReportRow.of(episode, self._redact))
        examples = self.examples.get(outcome)
        if examples is not None and len(examples) < _EXAMPLES and getattr(self.counts[case], outcome) == 1:
            examples.append(ReportRow.of(episode, self._redact))
