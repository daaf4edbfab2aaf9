"""`ratchet.optimize`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ratchet.api.given import Cases, open_project
from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait
from ratchet.evalsets.suite import load_suite
from ratchet.files import write
from ratchet.optimizer.optimize import Optimizer, Options, Outcome
from ratchet.optimizer.proposals.proposals import path_of
from ratchet.reporting import verdict_wording
from ratchet.reporting.proposal_readme import readme
from ratchet.results import PathLike, frame_of

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class OptimizeResult(Outcome):
    @property
    def exit_status(self) -> int:
        return 3 if any(proposal.verdict == "invalid" for proposal in self.proposals) else 0

    def frame(self) -> "DataFrame":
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
) -> OptimizeResult:
    """Search for a patch and test it on held-out cases. It changes none of your files.

    `agent`, `cases` and `scorers` are as for `evaluate`; the rest are the options of `ratchet optimize`.
    """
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
    try:
        found = wait(Optimizer(project, loaded, options, note).run(progress))
    except KeyboardInterrupt:
        note("Interrupted. Every finished episode is kept; the same command goes on from here.")
        raise
    message = found.message
    for proposal in found.proposals:
        write(path_of(project, proposal.id).with_name("README.md"), readme(proposal).encode())
        message = verdict_wording.headline(proposal)
    return replace(OptimizeResult(**vars(found)), message=message)
