"""The `Evaluator` of a backtest: it puts logged decisions to both arms, and scores each conversation."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ratchet.agents.logged import LoggedDecision, Replayed, replay
from ratchet.asking import Asker, Estimate
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.gating.backtest.change import RequestChange
from ratchet.gating.backtest.faults import FaultFinder
from ratchet.gating.backtest.logs import Logs
from ratchet.gating.backtest.outcomes import Action, Compared, wrong_decisions
from ratchet.gating.trials import OutOfBudget, Stage, Trial, Trials
from ratchet.llm.errors import ProviderError
from ratchet.llm.request import Request
from ratchet.records import Step, known_sum
from ratchet.spec import AgentSpec
from ratchet.splits import conversation_unit
from ratchet.text import digest


class _Draw(NamedTuple):
    """A model whose replies are kept for one arm at one decision, and for no other."""

    asker: Asker
    served: ServedModel
    name: tuple[str, str]

    async def complete(self, request: Request) -> Step:
        return await self.asker.ask(self.served, request, draw=self.name)


class Replayer:
    """`base` names the control arm, and `changes` holds what each other spec does to a request."""

    repeats = 1

    def __init__(
        self,
        project: Project,
        logs: Logs,
        asker: Asker,
        finder: FaultFinder,
        *,
        base: AgentSpec,
        flagged: Collection[tuple[str, int | None]] = (),
    ) -> None:
        """`flagged` has the episode and step of each finding of an audit."""
        self.logs, self.asker, self.finder, self.base = logs, asker, finder, base
        self.changes = {base.hash: RequestChange()}
        self.tick: Callable[[], object] = lambda: None
        self._project, self._flagged = project, flagged
        self._decisions = {one.case.id: one.decisions for one in logs.conversations}
        self._compared: dict[tuple[str, str], Compared] = {}  # by spec and decision
        self._errors: dict[str, str] = {}  # by conversation

    async def measure(
        self, stage: Stage, specs: Sequence[AgentSpec], cases: Sequence[Case], keep: int = 0, repeats: int = 0
    ) -> list[Trials]:
        """A race gets each spec's own score. A test gets 0 for the arm with more wrong decisions."""
        conversations = [self._decisions[case.id] for case in cases]
        if stage != "holdout":
            for spec in specs:
                await self.compare(spec, conversations)
            return [{case.id: [self._for_race(spec, case)] for case in cases} for spec in specs]
        await self.compare(specs[1], conversations)
        wrong = wrong_decisions(self.compared(specs[1], cases))
        arms: tuple[dict[str, list[Trial]], ...] = ({}, {})
        for case in cases:
            done = self.compared(specs[1], [case])
            before, after = wrong.get(case.id, (0, 0))
            arms[0][case.id] = [self._trial(case, before <= after, [one.control for one in done])]
            arms[1][case.id] = [self._trial(case, after <= before, [one.change for one in done])]
        return list(arms)

    def compared(self, spec: AgentSpec, cases: Sequence[Case]) -> list[Compared]:
        """The decisions of those conversations that are finished."""
        version = spec.hash
        found = ([self._compared.get((version, d.id)) for d in self._decisions[case.id]] for case in cases)
        return [one for conversation in found if all(conversation) for one in conversation if one]

    def forget(self) -> None:
        """So that what a search compared does not count in a test."""
        self._compared.clear()

    def every_compared(self, spec: AgentSpec) -> list[Compared]:
        version = spec.hash
        return [one for (of, _), one in self._compared.items() if of == version]

    def decisions_in(self, cases: Sequence[Case]) -> list[LoggedDecision]:
        return [decision for case in cases for decision in self._decisions[case.id]]

    def estimate(self, spec: AgentSpec, decisions: Sequence[LoggedDecision]) -> Estimate:
        changes = self.changes[self.base.hash], self.changes[spec.hash]
        return self.asker.estimate(
            request
            for decision in decisions
            for request in (*(c(decision).request() for c in changes), *self.finder.requests(decision))
        )

    async def compare(self, spec: AgentSpec, conversations: Sequence[Sequence[LoggedDecision]]) -> None:
        """Raises OutOfBudget at the cost cap or in an outage.

        Providers cache the start of a request. So one decision goes ahead to put the prompt there, and each
        conversation's decisions go in order, since each one's request begins with the one before.
        """
        version = spec.hash

        async def work(decisions: Sequence[LoggedDecision]) -> None:
            try:
                for decision in decisions:
                    if (version, decision.id) not in self._compared:
                        self._compared[version, decision.id] = await self._compare(version, decision)
            except ProviderError as error:
                self._errors[decisions[0].episode.id] = str(error)
                raise

        waiting = [c for c in conversations if any((version, d.id) not in self._compared for d in c)]
        if waiting and not any(of == version for of, _ in self._compared):
            await self.asker.each([waiting[0][:1]], work)
        await self.asker.each(waiting, work, self.tick)
        if self.asker.stopped and waiting:
            raise OutOfBudget

    async def _compare(self, version: str, decision: LoggedDecision) -> Compared:
        is_read, replayed = self.logs.is_read, {}
        for arm in sorted({self.base.hash, version}, key=lambda arm: digest([arm, decision.id])):
            sent = self.changes[arm](decision)  # in a random order, or one arm would find the cache warmer
            replayed[arm] = await replay(
                sent, _Draw(self.asker, self._served(sent), (arm, decision.id)), is_read
            )
        three = [Replayed((decision.reply,), resolved=True), replayed[self.base.hash], replayed[version]]
        writes = [[call for call in one.reply.calls if not is_read(call.name)] for one in three]
        scored = [n for n, one in enumerate(three) if one.resolved and (n > 0 or writes[n])]
        found = await self.finder.faults(decision, [three[n].steps for n in scored])
        faults = dict(zip(scored, found, strict=True))
        if (decision.episode.id, decision.step) in self._flagged:
            faults[0] = "flagged by an audit"
        actions = (Action.of(one, writes[n], faults.get(n, "")) for n, one in enumerate(three))
        return Compared(decision, conversation_unit(decision.episode), *actions)

    def _served(self, decision: LoggedDecision) -> ServedModel:
        own = self._project.config.agent.endpoints.get(decision.model or "")
        return ServedModel(model=decision.model or "", api=(own and own.api) or decision.api)

    def _for_race(self, spec: AgentSpec, case: Case) -> Trial:
        """Whatever the test would hold against a change counts, or the race would pick one that does less."""
        done, faults = self.compared(spec, [case]), 0
        for one in done:
            faults += bool(one.change.fault) or not one.change.resolved
            faults += sum(one.change.repeats(call) < 1 for call in one.good_calls)
            faults += 0 if self.finder.is_model else one.unjudged_writes(one.change)
        return self._trial(case, 1 / (1 + faults), [one.change for one in done])

    def _trial(self, case: Case, score: float, actions: Sequence[Action]) -> Trial:
        if not actions:
            return Trial(case.id, None, error=self._errors.get(case.id))
        return Trial(
            case.id,
            float(score),
            cost=known_sum(action.cost for action in actions),
            tokens=known_sum(action.tokens for action in actions),
            latency_ms=known_sum(action.latency_ms for action in actions),
        )
