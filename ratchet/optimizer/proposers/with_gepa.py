"""The gepa package as a proposer. It evolves the prompts on training cases, within a share of the budget."""

import asyncio
import importlib.util
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.gating.evaluator import StoreEvaluator
from ratchet.gating.trials import OutOfBudget
from ratchet.optimizer.edits import Edit, Refused
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.proposers.plugins import rewritten
from ratchet.optimizer.proposers.reflector import Reflector
from ratchet.optimizer.proposers.traces import trace_lines
from ratchet.optimizer.search.constraints import Constraints
from ratchet.records import Episode
from ratchet.runtime.tools.threads import in_thread

_SHARE = 0.5  # of what the search has left
_FEWEST_EVALUATIONS = 4  # of a whole candidate, that its share should cover
_MOST_OFFERED = 3
_ONLY_PROMPT = "prompt"

Texts = dict[str, str]  # by prompt
_Result = TypeVar("_Result")


class _Stop(BaseException):
    """Ends gepa's loop, which catches any `Exception`."""


@dataclass(frozen=True)
class Gepa:
    """A `Proposer`. What gepa calls its validation set is training cases too."""

    evaluator: StoreEvaluator
    constraints: Constraints
    reflector: Reflector
    keep: int  # episodes to leave for the holdout

    def __post_init__(self) -> None:
        if not importlib.util.find_spec("gepa"):
            raise RatchetError("The gepa proposer needs an extra: pip install 'agent-ratchet[gepa]'.")

    async def __call__(self, evidence: Evidence) -> list[list[Edit]]:
        budget = self.evaluator.budget
        episodes = int((budget.left() - self.keep) * _SHARE)
        cases = evidence.random.sample(
            evidence.cases, min(len(evidence.cases), episodes // _FEWEST_EVALUATIONS)
        )
        if not cases:
            return []
        run = _Run(self, evidence, cases, keep=budget.left() - episodes, loop=asyncio.get_running_loop())
        await in_thread(lambda: run.evolve(episodes))
        return run.offers()


@dataclass
class _Run:
    """One call of gepa, in a thread, and the adapter through which it runs episodes on the search's loop."""

    proposer: Gepa
    evidence: Evidence
    cases: list[Case]
    keep: int
    loop: asyncio.AbstractEventLoop
    propose_new_texts = None  # gepa's own reflection is used

    def __post_init__(self) -> None:
        self._seed: Texts = self.evidence.spec.prompts or {_ONLY_PROMPT: self.evidence.spec.prompt}
        self._scored: list[tuple[float, list[Edit]]] = []  # the candidates that ran on every case
        self._error: Exception | None = None

    def evolve(self, episodes: int) -> None:
        from gepa.api import optimize

        with suppress(_Stop):
            optimize(
                seed_candidate=dict(self._seed),
                trainset=self.cases,
                adapter=cast(Any, self),
                reflection_lm=self._reflect,
                max_metric_calls=2 * episodes,  # it counts stored episodes too; the evaluator keeps the limit
                logger=SimpleNamespace(log=lambda _: None),
                seed=self.evidence.random.randrange(2**31),
            )

    def offers(self) -> list[list[Edit]]:
        if self._error:
            raise self._error
        best = sorted(self._scored, key=lambda pair: -pair[0])
        return [edits for _, edits in best if edits][:_MOST_OFFERED]

    def evaluate(self, batch: Sequence[Case], candidate: Texts, capture_traces: bool = False) -> Any:
        from gepa.core.adapter import EvaluationBatch

        named = bool(self.evidence.spec.prompts)
        edits = [
            replace(rewritten(old, candidate[name], name if named else None), proposer="gepa")
            for name, old in self._seed.items()
            if candidate[name].strip() != old
        ]
        scores, traces = self._wait(self._measure(batch, edits))
        if len({case.id for case in batch}) == len(self.cases) and any(scores):
            self._scored.append((sum(scores) / len(scores), edits))
        return EvaluationBatch(outputs=traces, scores=scores, trajectories=traces if capture_traces else None)

    def make_reflective_dataset(self, _: Texts, batch: Any, names: Sequence[str]) -> dict[str, Any]:
        return {name: [{"Episode and feedback": trace} for trace in batch.trajectories] for name in names}

    async def _measure(self, batch: Sequence[Case], edits: list[Edit]) -> tuple[list[float], list[str]]:
        """A candidate that the constraints refuse scores nothing, and costs nothing."""
        evaluator, constraints, spec = self.proposer.evaluator, self.proposer.constraints, self.evidence.spec
        try:
            for edit in edits:
                constraints.check_edit(edit)
            if edits:
                spec = constraints.candidate([*self.evidence.patch, *edits]).spec
        except Refused as why:
            return [0.0] * len(batch), [f"The instruction was refused: {why}."] * len(batch)
        distinct = list({case.id: case for case in batch}.values())
        (trials,) = await evaluator.measure("train", [spec], distinct, keep=self.keep, repeats=1)
        ids = [found[0].episode_id for found in trials.values()]
        episodes: dict[str | None, Episode] = {e.case_id: e for e in evaluator.store.episodes(ids)}
        scores = [trials[case.id][0].score or 0.0 for case in batch]
        return scores, ["\n".join(trace_lines(episodes[case.id])) for case in batch]

    def _reflect(self, prompt: Any) -> str:
        if (reply := self._wait(self.proposer.reflector.ask("", str(prompt)))) is None:
            raise _Stop
        return reply

    def _wait(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        try:
            return asyncio.run_coroutine_threadsafe(work, self.loop).result()
        except OutOfBudget:
            raise _Stop from None
        except Exception as error:
            self._error = error
            raise _Stop from None
