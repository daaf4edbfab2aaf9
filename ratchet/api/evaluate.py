"""`ratchet.evaluate`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ratchet.agents.cache import Cache
from ratchet.api.given import Cases, open_project
from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait
from ratchet.errors import RatchetError
from ratchet.evalsets.references import misfits
from ratchet.evalsets.running.eval_plan import EvalSelection, new_plan, parse_shard, resumed_plan
from ratchet.evalsets.running.evaluation import Evaluation
from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.runner import Runner
from ratchet.gating.ci.baseline import load_baseline, refuse_shrinking, write_baseline
from ratchet.gating.ci.checker import Checker
from ratchet.recorder.store.store import Store
from ratchet.reporting import eval_files
from ratchet.reporting.paths import prepare
from ratchet.results import PathLike

__all__ = ["EvalResult", "Interrupted", "evaluate"]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped an eval. `result` counts the episodes that had finished."""

    def __init__(self, result: EvalResult) -> None:
        super().__init__(f"Every finished episode is stored. Continue with resume={result.run_id!r}.")
        self.result = result


def evaluate(
    suite: str | None = None,
    *,
    agent: Callable[..., Any] | None = None,
    cases: Cases | None = None,
    scorers: Sequence[Any] | None = None,
    folder: PathLike = ".",
    name: str | None = None,
    model: str | None = None,
    tags: Sequence[str] = (),
    split: str | None = None,
    ids: Sequence[str] = (),
    repeats: int | None = None,
    concurrency: int | None = None,
    fail_under: float | None = None,
    baseline: PathLike | None = None,
    save_baseline: PathLike | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    csv: PathLike | None = None,
    html: PathLike | None = None,
    max_cost: float | None = None,
    resume: str | None = None,
    cache: PathLike | None = None,
    replay: bool = False,
    shard: str | None = None,
    executor: str = "local",
) -> EvalResult:
    """Run an agent on cases, score each episode and store it in `folder`.

        run = ratchet.evaluate(agent=answer, cases=[{"input": "2 + 2", "expected": "4"}])

    `agent`, `cases` and `scorers` replace those of ratchet.yaml; given the first two, there need be no such
    file. The other arguments are the options of `ratchet eval`. A failed check is in the result, not raised.
    """
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise RatchetError("--fail-under is a share from 0 to 1, such as 0.8 for 80%.")
    for option, value in (("--max-cost", max_cost), ("--repeats", repeats), ("--concurrency", concurrency)):
        if value is not None and not value > 0:
            raise RatchetError(f"{option} should be more than 0.")
    if replay and not (cache and Path(cache).is_dir()):
        raise RatchetError("--replay needs --cache FOLDER, recorded by an earlier run with --cache.")
    if resume and (name or tags or split or ids or repeats or shard or model):
        raise RatchetError(
            "--resume keeps the run's name, model, filters, repeats and shard. Leave those out."
        )
    project, suite = open_project(folder, suite, agent=agent, cases=cases, scorers=scorers)
    store = Store(project)
    files = prepare(
        project, baseline, junit=junit, markdown=markdown, csv=csv, html=html, baseline=save_baseline
    )
    if resume:
        plan = resumed_plan(project, store, resume, suite)
    else:
        selection = EvalSelection(_several(tags), split, _several(ids), repeats, model)
        plan = new_plan(project, suite, selection, name, parse_shard(shard))
    for warning in plan.suite.warnings + misfits(plan.suite):
        note(f"Warning: {warning}")
    if save_baseline:
        refuse_shrinking(Path(save_baseline), plan.suite, plan.cases)
    before = None if baseline is None else load_baseline(store, str(baseline), plan.suite, plan.run)
    evaluation = Evaluation(plan, store, keep_rows=bool(junit or csv))
    checker = Checker(evaluation, fail_under, before)
    if resume:
        evaluation.load_finished()
    recorded = Cache(Path(cache).resolve(), "replay" if replay else "use") if cache else None
    runner = Runner(project, plan.suite, store, concurrency, executor, recorded, max_cost, plan.cases)
    finished = _run(evaluation, checker, runner)
    store.flush()
    if save_baseline:
        write_baseline(evaluation, Path(save_baseline))
    eval_files.write(evaluation, files)
    result = evaluation.result()
    if html:
        from ratchet.reporting import page, pages  # these load the analyzer and the optimizer

        page.save(html, pages.of_eval(result, project.config))
    if not finished:
        raise Interrupted(result)
    return result


def _several(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _run(evaluation: Evaluation, checker: Checker, runner: Runner) -> bool:
    """False if Ctrl-C or SIGTERM came first."""

    async def run() -> None:
        with progress(evaluation.plan.suite.name, evaluation.remaining) as advance:
            async with runner:
                await evaluation.run(runner, advance)
                await checker.judge(runner, note)

    try:
        wait(run())
    except KeyboardInterrupt:
        evaluation.stop("Interrupted. Every finished episode is stored.")
        return False
    except RatchetError:
        if evaluation.tally.summary.episodes:
            note(f"Every finished episode is stored. Continue with: {evaluation.resume_command}")
        raise
    return True
