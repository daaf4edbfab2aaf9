"""Scores a run's stored episodes again, with the suite's cases and scorers as they are now."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ratchet.agents.cache import Meter
from ratchet.cases import Case
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.running.cost_cap import CostCap
from ratchet.evalsets.scorers.base import Attempt, CannotScore
from ratchet.evalsets.scorers.judge import ModelScorer, Question
from ratchet.evalsets.suite import Suite
from ratchet.llm.models import wrap_asked
from ratchet.llm.request import CHARS_PER_TOKEN
from ratchet.recorder.store.store import Store
from ratchet.records import AGENT_FAULTS, OUTSIDE_FAULTS, Episode, Run, Score, known_sum
from ratchet.splits import shuffled
from ratchet.stats.summary import CaseCounts, Summary, summarise
from ratchet.text import digest, plural

_BATCH = 500
_REPLY_TOKENS = 150  # a guess: a model that thinks writes many more
_OUTDATED = """
SELECT count(*) AS episodes FROM (
    SELECT episode_id FROM data.scores JOIN data.counted USING (episode_id)
    WHERE run_id = ? AND source = 'scorer' GROUP BY episode_id HAVING max("at") < ?)"""


@dataclass
class Estimate:
    """What the judges are about to be asked."""

    episodes: int
    already_judged: int = 0  # by an earlier `rescore` that did not finish
    judge_calls: int = 0
    input_tokens: int = 0
    cost: float | None = 0.0  # None if a judge's model has no price


class _Work(NamedTuple):
    episode: Episode
    case: Case
    questions: list[tuple[str, Question]]  # each with its model's name
    key: str  # in the journal


class _Journal:
    """Scores that were paid for, appended as they come, so that an interrupted rescoring can resume."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.scores: dict[str, tuple[Score, ...]] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # a line that was cut short
                self.scores |= msgspec.json.decode(line, type=dict[str, tuple[Score, ...]])

    def add(self, key: str, scores: list[Score]) -> None:
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode({key: scores}))

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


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
        self.cap = CostCap(max_cost)
        self.rescored = 0
        self.changed = 0  # outcomes
        self.first_scored = 0  # those of the changed that were unscored
        self.skipped = Counter[str]()  # episodes that keep their scores, by reason
        self.stopped = ""  # why, if the cost cap left episodes unscored
        self.spent: float | None = 0.0
        rows = store.query("SELECT episode_id FROM data.counted WHERE run_id = ? ORDER BY ep", [run.id])
        self.total = len(rows)
        self.episode_ids: list[str] = [row["episode_id"] for row in rows]  # the order that reads fastest
        if sample or max_cost:
            self.episode_ids = shuffled(run.id, self.episode_ids, "rescore")[:sample]
        self._journal = _Journal(store.folder / "rescoring" / f"{digest(run.id)}.jsonl")
        self._began = time.time()
        self._scores: list[tuple[str, Score]] = []
        self._revised: list[Episode] = []
        self._outcomes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._broken: list[str] = []

    @property
    def summary(self) -> Summary:
        return summarise(
            CaseCounts(unit, *(counts[outcome] for outcome in CaseCounts._fields[1:]))
            for (unit, _), counts in self._outcomes.items()
        )

    def estimate(self) -> Estimate:
        """Asks no model."""
        estimate = Estimate(len(self.episode_ids))
        for episode in self._episodes() if self.suite.judges() else ():
            work = self._work(episode)
            if isinstance(work, str):
                continue
            if work.key in self._journal.scores:
                estimate.already_judged += 1
                continue
            for model, question in work.questions:
                tokens = sum(map(len, question)) // CHARS_PER_TOKEN
                price = self.suite.project.config.prices.get(model)
                estimate.judge_calls += 1
                estimate.input_tokens += tokens
                estimate.cost = known_sum(
                    [estimate.cost, price.cost(tokens, _REPLY_TOKENS, 0) if price else None]
                )
        return estimate

    async def score(self, advance: Callable[[], None] = lambda: None) -> None:
        concurrency = self.suite.config.concurrency or 8
        running: set[asyncio.Task[None]] = set()

        async def wait_for_one() -> None:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            running.difference_update(done)
            await asyncio.gather(*done)
            self._stop_in_outage(len(self.episode_ids))

        try:
            for episode in self._episodes():
                work = self._work(episode)
                if isinstance(work, str):
                    self.skipped.update([work] if work else [])
                    self._count(episode)
                    advance()
                    continue
                is_paid = work.questions and work.key not in self._journal.scores
                while running and len(running) >= (self.cap.room(concurrency) if is_paid else concurrency):
                    await wait_for_one()
                if is_paid and not self.cap.room(concurrency):
                    self.stopped = self.cap.reason()
                    break
                running.add(task := asyncio.create_task(self._again(work)))
                task.add_done_callback(lambda _: advance())
            while running:
                await wait_for_one()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        self._stop_in_outage(self.rescored)

    def _episodes(self) -> Iterator[Episode]:
        for start in range(0, len(self.episode_ids), _BATCH):
            batch = self.episode_ids[start : start + _BATCH]
            found = {episode.id: episode for episode in self.store.episodes(batch)}
            yield from (found[name] for name in batch if name in found)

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
        attempt, questions = Attempt(self.suite.project, case, episode, None), []
        for scorer in scorers:
            if isinstance(scorer, ModelScorer) and episode.stop not in AGENT_FAULTS:
                with suppress(CannotScore):  # scoring reports it
                    questions.append((scorer.model_name, scorer.question(attempt)))
        key = digest([episode.id, self.suite.scorer_hash, case.hash, questions], 24) if questions else ""
        return _Work(episode, case, questions, key)

    async def _again(self, work: _Work) -> None:
        episode, case = work.episode, work.case
        scores = self._journal.scores.get(work.key) or await self._fresh_scores(work)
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

    async def _fresh_scores(self, work: _Work) -> tuple[Score, ...]:
        meter = Meter(work.case.id, 0, None)
        wrap_asked.set(meter.wrap)  # each episode is a task, and so has its own context
        scores = await self.suite.score(work.case, work.episode)
        if meter.costs:
            self.spent = known_sum([self.spent, *meter.costs])
            self.cap.add(known_sum(meter.costs), Episode(scores=scores))
        if work.key and not any(score.error for score in scores):
            self._journal.add(work.key, [replace(s, reason=self.store.redact(s.reason)) for s in scores])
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
        if self.stopped and self.run.kind == "eval":
            raise CannotJudge(f"{self.stopped} The old scores were kept. Run it again to go on from here.")
        if not self.rescored:
            why = ", or ".join(self.skipped) or "none of them finished"
            raise RatchetError(
                f"The suite {self.suite.name} can score no episode of this run: {why}. Run `ratchet eval`."
            )
        is_whole = not self.stopped and len(self.episode_ids) == self.total
        meta = self.run.meta.copy()
        if meta.get("scorer_hash", self.suite.scorer_hash) != self.suite.scorer_hash:
            # With some episodes left on their old scores, the run matches neither set of scorers.
            is_mixed = self.skipped or not is_whole
            mixed = digest([meta["scorer_hash"], self.suite.scorer_hash])
            meta["scorer_hash"] = mixed if is_mixed else self.suite.scorer_hash
            meta["scorers"] = {} if is_mixed else self.suite.scorer_parts
        if self._revised and "cases_hash" in meta:  # it can no longer be resumed with the old cases
            meta["cases_hash"] = digest([meta["cases_hash"], "rescored"])
        by = [self.suite.name, self.suite.scorer_hash]
        if meta.get("rescored", {}).get("by") != by:  # tells later which judge gave a score
            meta["rescored"] = {"by": by, "since": self._began, "rubrics": self.suite.rubrics()}
        self.store.write(episodes=self._revised, scores=self._scores, runs=[replace(self.run, meta=meta)])
        self.store.flush()
        if is_whole and not self._broken:
            self._journal.delete()
