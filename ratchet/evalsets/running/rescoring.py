"""Scores a run's stored episodes again, with the suite's cases and scorers as they are now."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.asking import Asker, Estimate
from ratchet.cases import Case
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.scorers.base import Attempt, CannotScore
from ratchet.evalsets.scorers.judge import ModelScorer, Question
from ratchet.evalsets.suite import Suite
from ratchet.llm.models import question
from ratchet.llm.request import Request
from ratchet.recorder.store.store import Store
from ratchet.records import AGENT_FAULTS, OUTSIDE_FAULTS, Episode, Run, Score
from ratchet.splits import shuffled
from ratchet.stats.summary import CaseCounts, Summary, summarise
from ratchet.text import digest, plural

_Asked = list[tuple[ModelScorer, Question]]
_OUTDATED = """
SELECT count(*) AS episodes FROM (
    SELECT episode_id FROM data.scores JOIN data.counted USING (episode_id)
    WHERE run_id = ? AND source = 'scorer' GROUP BY episode_id HAVING max("at") < ?)"""


@dataclass
class Expected:
    """What the judges are about to be asked."""

    episodes: int
    already_judged: int  # by an earlier `rescore` that did not finish
    judges: Estimate


class _Work(NamedTuple):
    episode: Episode
    case: Case
    requests: list[Request]
    key: str  # in the journal


def journal_path(store: Store, run: Run) -> Path:
    return store.folder / "rescoring" / f"{digest(run.id)}.jsonl"


def journal_key(episode: Episode, scorer_hash: str, case_hash: str, asked: _Asked) -> str:
    return digest([episode.id, scorer_hash, case_hash, [(judge.model_name, one) for judge, one in asked]], 24)


def questions_about(suite: Suite, case: Case, episode: Episode) -> _Asked:
    attempt, asked = Attempt(suite.project, case, episode, None), []
    for scorer in suite.scorers(case).values():
        if isinstance(scorer, ModelScorer) and episode.stop not in AGENT_FAULTS:
            with suppress(CannotScore):  # scoring reports it
                asked.append((scorer, scorer.question(attempt)))
    return asked


class Rescoring:
    """One pass over a run. The store is changed only by `save`, so an outage or Ctrl-C leaves the old scores.

    A `sample`, or what fits under `max_cost`, is taken in a fixed random order.
    """

    def __init__(
        self,
        store: Store,
        suite: Suite,
        run: Run,
        *,
        sample: int | None = None,
        max_cost: float | None = None,
    ) -> None:
        if run.kind == "optimize":
            raise RatchetError("That run is an optimizer's evidence and stays as it is. Name an eval run.")
        if sample and run.kind == "eval":
            raise RatchetError("--sample is for recorded or imported traffic. An eval run is rescored whole.")
        self.store, self.suite, self.run = store, suite, run
        self.rescored = 0
        self.changed = 0  # outcomes
        self.first_scored = 0  # those of the changed that were unscored
        self.skipped = Counter[str]()  # episodes that keep their scores, by reason
        self.episode_ids = store.episode_ids(run.id)
        self.total = len(self.episode_ids)
        if sample or max_cost:
            self.episode_ids = shuffled(run.id, self.episode_ids, "rescore")[:sample]
        self.asker = Asker(
            suite.project,
            journal_path(store, run),
            max_cost=max_cost,
            concurrency=suite.config.concurrency or 8,
            reply_tokens=150,
        )
        self._began = time.time()
        self._scores: list[tuple[str, Score]] = []
        self._revised: list[Episode] = []
        self._outcomes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._broken: list[str] = []

    @property
    def is_sample(self) -> bool:
        return bool(self.asker.stopped) or len(self.episode_ids) < self.total

    @property
    def summary(self) -> Summary:
        return summarise(
            CaseCounts(unit, *(counts[outcome] for outcome in CaseCounts._fields[1:]))
            for (unit, _), counts in self._outcomes.items()
        )

    def estimate(self) -> Expected:
        """Asks no model."""
        answered = 0

        def unanswered() -> Iterator[Request]:
            nonlocal answered
            for work in map(
                self._work, self.store.episodes_in_turn(self.episode_ids if self.suite.judges() else ())
            ):
                if isinstance(work, _Work):
                    answered += work.key in self.asker.journal
                    yield from () if work.key in self.asker.journal else work.requests

        judges = self.asker.estimate(unanswered())
        return Expected(len(self.episode_ids), answered, judges)

    async def score(self, advance: Callable[[], None] = lambda: None) -> None:
        await self.asker.each(self.store.episodes_in_turn(self.episode_ids), self._again, advance)
        self._stop_in_outage(self.rescored)

    def _work(self, episode: Episode) -> _Work | str:
        """What there is to do, or why the episode keeps its scores. An outage needs no reason."""
        if episode.stop in OUTSIDE_FAULTS:
            return ""
        case = self.suite.case_of(episode)
        if episode.case_hash and not case:
            return "the case is gone"
        case = case or Case(episode.id, episode.input, place="no case has its input")
        # A case's expectations may change, but not its task.
        if episode.case_hash not in (None, case.hash) and episode.meta.get("task") != case.task:
            return "the case asks something else now"
        try:
            scorers = self.suite.scorers(case).values()
            if not (episode.case_hash or scorers):
                return "no scorer applies"
            if self.suite.blinded(case, episode):
                return "what a scorer reads was redacted"
        except RatchetError as error:  # such as a rubric that needs a case's variables
            return str(error).removesuffix(".")
        asked = questions_about(self.suite, case, episode)
        key = journal_key(episode, self.suite.scorer_hash, case.hash, asked) if asked else ""
        return _Work(episode, case, [question(judge.served, *one) for judge, one in asked], key)

    async def _again(self, episode: Episode) -> None:
        if isinstance(work := self._work(episode), str):
            self.skipped.update([work] if work else [])
            self._count(episode)
            return
        case = work.case
        scores = self.asker.journal.get(work.key, tuple[Score, ...]) or await self._fresh_scores(work)
        scores = scores or (Score("none", reason="The case has nothing to score it by."),)
        # The newest set counts, even if the clock that stamped the last one ran ahead.
        at = max([time.time(), *(score.at + 1e-3 for score in episode.current_scores())])
        scores = tuple(replace(score, at=at) for score in scores)
        self._scores += [(episode.id, score) for score in scores]
        self._broken += [score.reason for score in scores if score.error][:1]
        if episode.case_hash not in (None, case.hash):  # the analyzer explains failures by these
            expectations = {"expected": case.expected, "expected_calls": case.expected_calls}
            revision = episode.revision + 1
            self._revised.append(replace(episode, **expectations, case_hash=case.hash, revision=revision))
        after = replace(episode, scores=episode.scores + scores)
        self.rescored += 1
        self.changed += after.outcome != episode.outcome
        self.first_scored += episode.outcome == "unscored" and after.outcome != "unscored"
        self._count(after)
        self._stop_in_outage(len(self.episode_ids))

    async def _fresh_scores(self, work: _Work) -> tuple[Score, ...]:
        scores = await self.suite.score(work.case, work.episode)
        if work.key and not any(score.error for score in scores):
            self.asker.journal.add(work.key, scores)
        return scores

    def _count(self, episode: Episode) -> None:
        name = episode.case_id or episode.id
        self._outcomes[episode.group or name, name][episode.outcome] += 1

    def _stop_in_outage(self, total: int) -> None:
        if len(self._broken) > self.suite.project.config.max_errored * total:
            raise CannotJudge(
                f"Scoring broke on {plural(len(self._broken), 'episode')}, so the old scores were kept. "
                f"{self._broken[0]}"
            )

    def outdated(self) -> int:
        """After `save`: how many of the run's episodes still go by the scores of earlier scorers."""
        since = self.store.run(self.run.id).meta["rescored"]["since"]
        return int(self.store.query(_OUTDATED, [self.run.id, since])[0]["episodes"])

    def save(self) -> None:
        if self.asker.stopped and (self.run.kind == "eval" or not self.rescored):
            raise CannotJudge(
                f"{self.asker.stopped} The old scores were kept. Run it again to go on from here."
            )
        if not self.rescored:
            why = ", or ".join(self.skipped) or "none of them finished"
            raise RatchetError(
                f"The suite {self.suite.name} can score no episode of this run: {why}. Run `ratchet eval`."
            )
        meta = self.run.meta.copy()
        if meta.get("scorer_hash", self.suite.scorer_hash) != self.suite.scorer_hash:
            # With some episodes left on their old scores, the run matches neither set of scorers.
            is_mixed = self.skipped or self.is_sample
            mixed = digest([meta["scorer_hash"], self.suite.scorer_hash])
            meta["scorer_hash"] = mixed if is_mixed else self.suite.scorer_hash
        if self._revised and "cases_hash" in meta:  # it can no longer be resumed with the old cases
            meta["cases_hash"] = digest([meta["cases_hash"], "rescored"])
        by = [self.suite.name, self.suite.scorer_hash]
        if meta.get("rescored", {}).get("by") != by:  # tells later which judge gave a score
            meta["rescored"] = {"by": by, "since": self._began, "rubrics": self.suite.rubrics()}
        self.store.write(episodes=self._revised, scores=self._scores, runs=[replace(self.run, meta=meta)])
        self.store.flush()
        if not (self.is_sample or self._broken):
            self.asker.journal.delete()
