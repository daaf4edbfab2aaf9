"""One backtest from start to finish: the plan, a look through the gate, and the stored result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from msgspec.structs import replace

from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.asking import Asker, Estimate
from ratchet.config import Project
from ratchet.config.analyst import Analyst
from ratchet.config.optimize import OptimizeConfig
from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import read_text
from ratchet.gating import design, gate_results
from ratchet.gating.backtest import good_actions, stored
from ratchet.gating.backtest.change import RequestChange
from ratchet.gating.backtest.faults import ByAnalyst, ByDetectors, FaultFinder
from ratchet.gating.backtest.figures import BacktestFigures, SliceShift
from ratchet.gating.backtest.logs import Logs, distinct
from ratchet.gating.backtest.outcomes import Compared, dropped
from ratchet.gating.backtest.replayer import Replayer
from ratchet.gating.backtest.shifts import shifts
from ratchet.gating.holdout import HoldoutPlan, HoldoutTest
from ratchet.gating.holdout_result import Guardrail, HoldoutResult
from ratchet.gating.ledger import Ledger
from ratchet.gating.look import take_look
from ratchet.gating.resuming import Checkpoint
from ratchet.gating.trials import OutOfBudget, Unit, cases_of, units_of, within
from ratchet.gating.write_up import write_up
from ratchet.personal import disguise
from ratchet.recorder.redaction import Redactor
from ratchet.records import Split
from ratchet.spec import AgentSpec
from ratchet.text import digest, listed
from ratchet.usercode import source_file

SAMPLE = 200
UNIT = "conversation"
_NEEDS_A_MARGIN = (
    "Without --margin, another model passes only if it makes fewer wrong decisions. "
    "To pass one that is cheaper and about as good, add --margin 0.05."
)
_MOST_OF_A_UNIT = 4  # conversations. One user's or task's count once, so more of them add little.


@dataclass(frozen=True, kw_only=True)
class BacktestOptions:
    detectors: Sequence[str] = ()
    analyst: str | None = None
    sample: int = SAMPLE
    margin: float | None = None
    max_cost: float | None = None
    use_worn: bool = False
    concurrency: int | None = None


class Backtest:
    """Tests a change on some logs. Open its `asker` with `async with`.

    With the same `purpose`, logs and scoring, it goes on from where an unfinished one stopped.
    """

    def __init__(
        self,
        project: Project,
        logs: Logs,
        options: BacktestOptions,
        purpose: object,
        say: Callable[[str], None],
        base: AgentSpec | None = None,
    ) -> None:
        """`base` names the control arm."""
        self.project, self.logs, self.options, self.say = project, logs, options, say
        self.ledger, self.config = Ledger(project), _config(project, logs, options.margin)
        self.analyst = _analyst(project, logs, options.analyst)
        files = filter(None, (source_file(project.root, name) for name in options.detectors))
        scoring = [options.detectors, [read_text(project.root, file) for file in files], self.analyst.model]
        design_ = [options.sample, options.use_worn, self.config.margin]
        self.checkpoint = Checkpoint(project, ["backtest", logs.run.id, purpose, scoring, design_])
        self.max_cost = options.max_cost or self.config.max_cost
        self.asker = Asker(
            project,
            stored.journal_path(project, self.checkpoint.id),
            max_cost=self.max_cost,
            concurrency=options.concurrency or self.analyst.concurrency,
        )
        finder: FaultFinder = ByAnalyst(self.asker, self.analyst)
        if options.detectors:
            finder = ByDetectors(project, options.detectors)
        notebook = load_notebook(project.root)
        faults = filter(None, map(notebook.fault_in, notebook.findings))
        flagged = {(finding.episode, finding.step) for finding in faults}
        base = base or AgentSpec(code=logs.run.id)
        self.replayer = Replayer(project, logs, self.asker, finder, base=base, flagged=flagged)

    def spec_for(self, change: RequestChange) -> AgentSpec:
        """The arm that makes this change."""
        spec = AgentSpec(code=change.version)
        self.replayer.changes[spec.hash] = change
        return spec

    def check(self, change: RequestChange) -> None:
        """Say what the change is, and refuse a test that no reply could pass."""
        if change.diff:
            self.say(f"The edit, in which each request keeps what was filled in:\n{change.diff}")
        if not any(map(change.alters, self.logs.decisions)):
            self.say("Both arms send the same requests, so this shows only fidelity and noise.")
        if change.model and not self.config.margin:
            self.say(_NEEDS_A_MARGIN)
        models = {change.model, *(decision.model for decision in self.logs.decisions)}
        unpriced = sorted(model for model in models if model and model not in self.project.config.prices)
        if self.config.margin and change.model and unpriced:
            raise RatchetError(
                f"To show that {change.model} is cheaper, give the price of {listed(unpriced)} under "
                "`prices` in ratchet.yaml."
            )

    def units(self, split: Split | None = None) -> list[Unit]:
        """In a random order."""
        units = units_of(case for case, _ in distinct(self.logs.conversations) if split in (None, case.split))
        units.sort(key=lambda unit: digest([unit[0].unit, "order"]))
        return [unit[:_MOST_OF_A_UNIT] for unit in units]

    async def plan(self, split: Split | None = None) -> HoldoutPlan:
        """The look. It is fixed here, so that conversations which arrive later do not change it."""
        options, every, worn = self.options, self.units(split), 0
        units, name = every, self.logs.run.title
        try:
            if len(every) >= design.FEWEST_HOLDOUT:  # fewer can give no verdict, but still show what changed
                counts = self.ledger.counts(besides=self.checkpoint.id)
                units, worn = design.least_worn(
                    every, counts, use_worn=options.use_worn, source=name, unit=UNIT
                )

            async def choose() -> list[list[str]]:
                chosen = within(units, options.sample) or [units[0][: options.sample]]
                return [[case.id for case in unit] for unit in chosen]

            cases = {one.case.id: one.case for one in self.logs.conversations}
            ids = await self.checkpoint.remember("holdout", list[list[str]], choose)
            units = [kept for unit in ids if (kept := [cases[name] for name in unit if name in cases])]
            self.say(design.power_advice(units, self.config.margin, UNIT))
        except RatchetError as error:
            self.discard()
            raise CannotJudge(str(error)) from None
        if worn:
            self.say(design.worn_note(worn, options.use_worn, design.noun(every, UNIT)))
        if self.checkpoint.resumed:
            self.say("Resuming the unfinished backtest. Nothing is paid for twice.")
        return HoldoutPlan(
            look_id=self.checkpoint.id,
            suite=name,
            units=units,
            holdout=[case for case, _ in self.logs.conversations],  # looks at other samples count too
            config=self.config,
            max_errored=self.project.config.max_errored,
            override=options.use_worn and worn > 0,
            unit=UNIT,
            measure="decisions",
        )

    def estimate(self, spec: AgentSpec, plan: HoldoutPlan, *, rare_tools: bool = True) -> Estimate:
        """For the whole look, though it may stop early."""
        decisions = self.replayer.decisions_in(cases_of(plan.units))
        if rare_tools:
            decisions += good_actions.likely_rare_writes(self.logs, decisions)
        return self.replayer.estimate(spec, decisions)

    async def look(self, spec: AgentSpec, plan: HoldoutPlan, described: str) -> HoldoutResult:
        """Take the look, and store its result."""
        replayer, project = self.replayer, self.project
        test = await take_look(replayer, replayer.base, spec, plan, self.ledger)
        tested = replayer.compared(spec, cases_of(test.seen or plan.units))
        if tested and test.verdict != "invalid":
            test.guardrails = [*self._reworded(test), *await self._guardrails(test, tested)]
        if self.asker.stopped:
            test.out_of_budget = True
            test.void(f"{self.asker.stopped} The same command goes on from here.")
        redactor = Redactor(project.config)
        earlier = gate_results.load_all(project, kind="backtests")
        result = write_up(test, self.ledger, lambda text: disguise(redactor.text(text)), earlier)
        figures = self._figures(test, tested, described)
        result = replace(result, slices=(), diff=replayer.changes[spec.hash].diff, backtest=figures)
        if replayer.changes[spec.hash].model and not self.config.margin and test.verdict == "inconclusive":
            result = replace(result, warnings=(_NEEDS_A_MARGIN,))
        result = redactor.value(result)
        gate_results.save(project, result)
        return result

    def finish(self) -> None:
        """The next backtest starts afresh, unless this one was cut short."""
        if not self.asker.stopped:
            self.discard()

    def discard(self) -> None:
        self.checkpoint.finish()
        self.asker.journal.delete()

    async def _guardrails(self, test: HoldoutTest, tested: Sequence[Compared]) -> list[Guardrail]:
        replayer, spec, found = self.replayer, test.new_spec, []
        if test.passed:
            found.append(_fewer_in_all(tested, self.config.margin))
            if not any(replayer.changes[spec.hash].alters(one.decision) for one in tested):
                found.append(Guardrail("change", False, "both arms sent the same requests"))
            rare = good_actions.rare_writes(self.logs, replayer.every_compared(spec))
            with suppress(OutOfBudget):  # the asker has stopped, so there will be no verdict
                await replayer.compare(spec, [[decision] for decision in rare])
            done = {one.decision.id for one in replayer.every_compared(spec)}
            if errored := sum(decision.id not in done for decision in rare):
                found.append(Guardrail("rare tools", False, f"{errored:,} of their decisions got no reply"))
        found += good_actions.kept_good_actions(replayer.every_compared(spec))
        if not replayer.finder.is_model:
            found.append(good_actions.no_unjudged_writes(tested))
        return found

    def _reworded(self, test: HoldoutTest) -> Iterator[Guardrail]:
        """The gate words a slice by its rates, which say nothing here."""
        slices = {f"slice {one.name}": one for one in _slices(test)}
        for guardrail in test.guardrails:
            yield (
                replace(guardrail, detail=str(slices[guardrail.name]))
                if guardrail.name in slices
                else guardrail
            )

    def _figures(self, test: HoldoutTest, tested: Sequence[Compared], described: str) -> BacktestFigures:
        resolved, finder = [one for one in tested if one.resolved], self.replayer.finder
        return BacktestFigures(
            run_id=self.logs.run.id,
            change=described,
            scored_by=finder.name,
            model_labelled=finder.is_model,
            conversations=len({one.decision.episode.id for one in tested}),
            decisions=len(tested),
            resolved=len(resolved),
            wrong_before=sum(bool(one.control.fault) for one in resolved),
            wrong_after=sum(bool(one.change.fault) for one in resolved),
            unresolved_before=sum(not one.control.resolved for one in tested),
            unresolved=sum(not one.change.resolved for one in tested),
            dropped=dropped(self.replayer.every_compared(test.new_spec)),
            fidelity=fmean(one.control.is_like(one.logged) for one in tested) if tested else None,
            shifts=tuple(shifts(tested)),
            slices=tuple(_slices(test)),
            left_out=dict(self.logs.left_out),
            notes=tuple(self.logs.notes()),
            requests=self.asker.requests,
            cost=self.asker.spent,
        )


def _fewer_in_all(tested: Sequence[Compared], margin: float | None) -> Guardrail:
    """The test counts conversations, so it would miss a change that makes a few of them much worse."""
    extra = max(0, sum(one.control.resolved - one.change.resolved for one in tested))
    before = sum(bool(one.control.fault) for one in tested)
    after = sum(bool(one.change.fault) for one in tested) + extra
    allowed = (margin or 0) * len({one.decision.episode.id for one in tested})
    detail = f"{before:,} before, {after:,} after{' with the extra unresolved ones' if extra else ''}"
    return Guardrail("total of wrong decisions", after - before < allowed, detail)


def _slices(test: HoldoutTest) -> Iterator[SliceShift]:
    """An arm scores 0 where it is the worse of the two."""
    noun = design.noun(test.plan.units, UNIT)
    for one in test.slices:
        if one.before is not None and one.after is not None:
            yield SliceShift(one.name, one.cases, noun, 1 - one.before, 1 - one.after, one.worse)


def _config(project: Project, logs: Logs, margin: float | None) -> OptimizeConfig:
    """The project's goal and guardrails, less those on tags that only its cases have."""
    config, tags = project.config.optimize, {tag for case, _ in logs.conversations for tag in case.tags}
    limits = {tag: drop for tag, drop in config.guardrails.tags.items() if tag in tags}
    goal = {"goal": "cheaper", "margin": margin} if margin else {}
    return config.model_copy(
        update={"guardrails": config.guardrails.model_copy(update={"tags": limits}), **goal}
    )


def _analyst(project: Project, logs: Logs, model: str | None) -> Analyst:
    """If none is named, it is the model that the logs name most often, over the API that they used."""
    (logged, api), _ = Counter((one.model, one.api) for one in logs.decisions).most_common(1)[0]
    analyst = project.analyst(model, logged=logged)
    is_logged = analyst.model == logged and not (analyst.api or analyst.base_url)
    return analyst.model_copy(update={"api": api}) if is_logged else analyst
