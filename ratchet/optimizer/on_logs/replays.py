"""How the search spends on logs, and what it learns from them. Its episode is one replayed conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ratchet.analyzer.audit.auditing import group_for_proposer
from ratchet.cases import Case
from ratchet.errors import CannotJudge
from ratchet.gating.allowance import Allowance
from ratchet.gating.backtest.logs import LoggedConversation
from ratchet.gating.backtest.session import Backtest
from ratchet.gating.trials import OutOfBudget, Stage, Trials
from ratchet.optimizer.on_logs.editable import EditablePrompts, PromptRules
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.proposers.traces import complaints
from ratchet.optimizer.search.training import evidence_in
from ratchet.recorder.store.store import Store
from ratchet.spec import AgentSpec


@dataclass
class BudgetedReplays:
    """The search's `Evaluator`. It leaves the test its share of the episodes and of the money."""

    session: Backtest
    prompts: EditablePrompts
    budget: Allowance
    repeats: int = 1
    _paid: set[tuple[str, str]] = field(default_factory=set)  # by spec and conversation

    async def measure(
        self, stage: Stage, specs: Sequence[AgentSpec], cases: Sequence[Case], keep: int = 0, repeats: int = 0
    ) -> list[Trials]:
        replayer, asker = self.session.replayer, self.session.asker
        new = {(spec.hash, case.id) for spec in specs for case in cases} - self._paid
        if not self._covers(len(new) + keep):
            raise OutOfBudget
        replayer.changes |= {spec.hash: self.prompts.change(spec) for spec in specs}
        try:
            trials = await replayer.measure(stage, specs, cases)
        except OutOfBudget:  # an outage or the cap, which must not be taken for the end of the search
            raise CannotJudge(f"{asker.stopped} The same command goes on from here.") from None
        self._paid |= new
        self.budget.episodes += len(new)
        return trials

    def _covers(self, episodes: int) -> bool:
        spent, cap = self.session.asker.spent or 0, self.session.max_cost
        each = spent / self.budget.episodes if self.budget.episodes else 0
        return episodes <= self.budget.left() and (cap is None or spent + episodes * each <= cap)


@dataclass(kw_only=True)
class LoggedTraining:
    """The training conversations, with what the audit, the rules and the users found in them."""

    store: Store
    conversations: Sequence[LoggedConversation]
    replays: BudgetedReplays
    rules: PromptRules
    pattern: str | None = None  # the id of the only one to aim at

    def known(self, spec: AgentSpec) -> int:
        return len(self.conversations)

    def has_faults(self) -> bool:
        found = self._logged()
        return bool(found.failures or found.patterns or any(map(complaints, found.episodes)))

    def _logged(self) -> Evidence:
        """Of the agent that wrote the logs. It asks no model."""
        prompts = self.replays.prompts
        episodes = list(map(prompts.named, self.conversations))
        self.rules.learn(episodes)
        found = evidence_in(episodes, self.store, prompts.project.config, prompts.base)
        patterns = [one for one in found.patterns if self.pattern in (None, one.id)]
        failures = [one for one in found.failures if self.pattern in (None, one.pattern)]
        return replace(found, patterns=patterns, failures=failures)

    async def evidence(self, spec: AgentSpec, most: int, keep: int) -> Evidence:
        """A patched agent is replayed where the log went wrong, and is not shown what it has fixed."""
        if spec == self.replays.prompts.base:
            names = [one.case.id for one in self.conversations]
            await group_for_proposer(self.store, names, self.replays.session.asker)
            return self._logged()
        found = self._logged()
        faults = [*found.failures, *(one for pattern in found.patterns for one in pattern.examples)]
        at_fault = {fault.episode for fault in faults}
        cases = [one.case for one in self.conversations if one.case.id in at_fault][:most]
        (trials,) = await self.replays.measure("train", [spec], cases, keep)
        left = {case.id for case in cases if trials[case.id][0].score != 1}
        patterns = {fault.pattern for fault in faults if fault.episode in left}
        return replace(
            found,
            spec=spec,
            episodes=[one for one in found.episodes if one.id in left or one.id not in at_fault],
            patterns=[pattern for pattern in found.patterns if pattern.id in patterns],
            failures=[failure for failure in found.failures if failure.episode in left],
        )
