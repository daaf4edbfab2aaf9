"""`ratchet brief`."""

from dataclasses import dataclass
from pathlib import Path

from ratchet.analyzer.audit.auditing import group_for_proposer
from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.running.runner import Runner
from ratchet.evalsets.suite import Suite, load_suite
from ratchet.gating.allowance import Allowance
from ratchet.gating.design import scored_units
from ratchet.gating.evaluator import StoreEvaluator
from ratchet.gating.ledger import one_look_at_a_time
from ratchet.gating.resuming import Checkpoint
from ratchet.gating.trials import OutOfBudget, cases_of
from ratchet.optimizer import plan
from ratchet.optimizer.brief import history, pages
from ratchet.optimizer.search.constraints import held_out_text
from ratchet.optimizer.search.training import evidence_from, imported_episodes, stored_episodes
from ratchet.recorder.store.store import Store
from ratchet.records import new_id
from ratchet.results import PathLike
from ratchet.text import plural


@dataclass(frozen=True, kw_only=True)
class BriefResult:
    out: str
    episodes: int  # in the brief
    failed: int
    patterns: int
    spent: int  # episodes that were run for it


def brief(
    suite: str | None = None,
    *,
    out: PathLike,
    from_run: str | None = None,
    budget: int = plan.MOST_TRAIN,
) -> BriefResult:
    """Write the training evidence to `out`. Up to `budget` training cases with no stored episode are run."""
    pages.check_folder(Path(out))
    project = Project.load()
    loaded, spec, store = load_suite(project, suite), project.spec(), Store(project)
    held_out = held_out_text(loaded, spec)
    imported: list[str] = []
    if from_run:
        imported, dropped = imported_episodes(store, store.run(from_run), loaded, held_out)
        note(f"{plural(dropped, 'episode')} of {from_run} matched held-out cases and are left out.")
    train = cases_of(scored_units(loaded, "train"))
    stored = stored_episodes(store, loaded, spec, train)
    missing = [case for case in train if case.id not in stored][:budget]
    spent = 0
    if missing:
        note(f"Running {plural(len(missing), 'training case')}.")
        with one_look_at_a_time(project):
            spent = wait(_run(loaded, store, missing))
        stored = stored_episodes(store, loaded, spec, train)
    episodes = store.episodes(list(dict.fromkeys([*stored.values(), *imported])))
    if not episodes:
        raise RatchetError(
            f"There is nothing to learn from. Add training cases to {loaded.config.cases}, raise --budget, "
            "or name recorded traffic with --from."
        )
    wait(group_for_proposer(store, [episode.id for episode in episodes]))
    evidence = evidence_from(store, loaded, spec, train, episodes)
    earlier = history.tried(project, held_out)
    pages.write_brief(
        Path(out), evidence, agent_files=history.agent_files(project), tried=earlier, how=pages.WITH_THE_GATE
    )
    failed = sum(episode.outcome == "failed" for episode in episodes)
    return BriefResult(
        out=str(out), episodes=len(episodes), failed=failed, patterns=len(evidence.patterns), spent=spent
    )


async def _run(suite: Suite, store: Store, cases: list[Case]) -> int:
    """Returns how many episodes were spent."""
    project = suite.project
    checkpoint = Checkpoint(project, ["brief", new_id()])
    budget = Allowance(checkpoint, len(cases), project.config.optimize.max_cost, project.config.prices)
    async with Runner(project, suite, store) as runner:
        with progress("Episodes", len(cases)) as tick:
            evaluator = StoreEvaluator(runner, suite, store, budget=budget, seed=0, tick=tick)
            try:
                await evaluator.measure("train", [project.spec()], cases, repeats=1)
            except OutOfBudget:
                note("Stopped at optimize.max_cost.")
            finally:
                evaluator.close()
                checkpoint.finish()
    if evaluator.errored and len(evaluator.errored) == budget.episodes:
        raise CannotJudge(f"Every training episode errored. {evaluator.why_errored()}")
    return budget.episodes
