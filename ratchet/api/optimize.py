"""`ratchet.optimize`."""

import shlex
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.api.backtest import read_logs
from ratchet.api.given import Cases, open_project
from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait_resumably
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import load_suite
from ratchet.files import write
from ratchet.gating.backtest.session import SAMPLE, BacktestOptions
from ratchet.gating.ledger import one_look_at_a_time
from ratchet.optimizer.on_logs.loop import LogOptimizer
from ratchet.optimizer.optimize import Optimizer, Options, Outcome
from ratchet.optimizer.proposals.proposals import path_of
from ratchet.recorder.store.store import Store
from ratchet.reporting import verdict_wording
from ratchet.reporting.backtest import search_estimate_sentence
from ratchet.reporting.proposal_readme import readme
from ratchet.results import Frame, PathLike, RunReference, frame_of


@dataclass(frozen=True)
class OptimizeResult(Outcome):
    @property
    def exit_status(self) -> int:
        return 3 if any(proposal.verdict == "invalid" for proposal in self.proposals) else 0

    def frame(self) -> Frame:
        """One row for each proposal."""
        return frame_of(self.to_dict()["proposals"])

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"proposals": [verdict_wording.summary(proposal) for proposal in self.proposals]}


def optimize(
    suite: str | None = None,
    *,
    agent: Callable[..., Any] | None = None,
    cases: Cases | None = None,
    scorers: Sequence[Any] | None = None,
    folder: PathLike = ".",
    budget: int | None = None,
    max_cost: float | None = None,
    seed: int = 0,
    from_run: str | None = None,
    use_worn_holdout: bool = False,
    concurrency: int | None = None,
    executor: str = "local",
    whole_suite: bool | None = None,
    backtest: RunReference | None = None,
    detectors: Sequence[str] = (),
    tools: PathLike | None = None,
    analyst: str | None = None,
    logged_model: str | None = None,
    since: float | None = None,
    pattern: str | None = None,
) -> OptimizeResult:
    """Search for a patch and test it on held-out cases. It changes none of your files.

    `agent`, `cases` and `scorers` are as for `evaluate`. With `backtest`, `since` (Unix seconds) leaves out
    older conversations, and `pattern` is the id of the only one to aim at. The rest are the options of
    `ratchet optimize`.
    """
    if backtest is None:
        if detectors or tools or analyst or logged_model or since or pattern:
            raise RatchetError("--detector, --tools, --analyst and --logged-model go with --backtest RUN.")
        if cases is None:
            _refuse_a_run(Project.load(Path(folder), required=False), suite)
        project, suite = open_project(folder, suite, agent=agent, cases=cases, scorers=scorers)
        options = Options(
            budget=budget,
            max_cost=max_cost,
            seed=seed,
            from_run=from_run,
            use_worn=use_worn_holdout,
            concurrency=concurrency,
            executor=executor,
            whole_suite=whole_suite,
        )
        loaded = load_suite(project, suite)
        for warning in loaded.warnings:
            note(warning)
        return _finished(project, Optimizer(project, loaded, options, note).run(progress))
    if suite or agent or cases or scorers or from_run or whole_suite is not None or executor != "local":
        raise RatchetError(
            "--backtest runs no case or agent. Leave out the suite, --from, --whole-suite and --executor."
        )
    project = Project.load(Path(folder), required=False)
    audited = {name for name, one in load_notebook(project.root).findings.items() if one.split == "train"}
    logs = read_logs(project, backtest, SAMPLE, tools, logged_model, since=since, also=audited)
    replaying = BacktestOptions(
        detectors=[detectors] if isinstance(detectors, str) else detectors,
        analyst=analyst,
        max_cost=max_cost,
        use_worn=use_worn_holdout,
        concurrency=concurrency,
    )
    with one_look_at_a_time(project):
        optimizer = LogOptimizer(project, logs, replaying, note, budget=budget, seed=seed, pattern=pattern)
        return _finished(project, optimizer.run(lambda most: note(search_estimate_sentence(most)), progress))


def _refuse_a_run(project: Project, suite: str | None) -> None:
    """If there is no such suite, logs of that name are meant."""
    suites, store = project.config.suites, Store(project)
    if suite in suites or (suites and suite is None) or not store.exists():
        return
    for run in store.runs():
        if run.kind in ("import", "live") and suite in (None, run.name, run.id):
            raise RatchetError(
                f"{run.title} is a run of logs, and there is no suite of that name. To optimize on it: "
                f"ratchet optimize --backtest {shlex.quote(run.title)}"
            )


def _finished(project: Project, search: Coroutine[Any, Any, Outcome]) -> OptimizeResult:
    found = wait_resumably(search)
    message = found.message
    for proposal in found.proposals:
        write(path_of(project, proposal.id).with_name("README.md"), readme(proposal).encode())
        message = verdict_wording.headline(proposal)
    return replace(OptimizeResult(**vars(found)), message=message)
