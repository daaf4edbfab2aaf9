"""`ratchet.compare_models`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ratchet.analyzer.model_runs import against_first
from ratchet.api.evaluate import evaluate
from ratchet.api.terminal import note
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.reporting import page, pages
from ratchet.reporting.model_comparison import ModelComparison
from ratchet.reporting.paths import prepare
from ratchet.results import PathLike

_FOR_ONE_RUN = ("junit", "markdown", "csv", "save_baseline", "resume")


def compare_models(
    models: Sequence[str],
    suite: str | None = None,
    *,
    folder: PathLike = ".",
    name: str | None = None,
    max_cost: float | None = None,
    html: PathLike | None = None,
    **options: Any,
) -> ModelComparison:
    """Evaluate the agent with each model in turn, and test each against the first.

    The other arguments are `evaluate`'s. Each model gets an equal share of `max_cost`.
    """
    if isinstance(models, str) or len(set(models)) < max(2, len(models)):
        raise RatchetError("To compare models, name two or more, each once.")
    if single := [option for option in _FOR_ONE_RUN if options.get(option)]:
        raise RatchetError(
            f"--{single[0].replace('_', '-')} is for one run. Give one --model, or use --html."
        )
    project = Project.load(Path(folder), required=False)
    prepare(project, html=html)
    agent = project.config.agent
    if (agent.command or agent.url or agent.python) and not (agent.intercept or options.get("agent")):
        note("Your agent gets each name as `model` in its request, and must use it. Or set agent.intercept.")
    share, prefix = max_cost and max_cost / len(models), f"{name}-" if name else ""
    runs = [
        evaluate(suite, folder=folder, model=model, name=f"{prefix}{model}", max_cost=share, **options)
        for model in models
    ]
    store = runs[0].store
    comparisons = against_first(store, [store.run(run.run_id) for run in runs], project.config.max_errored)
    found = ModelComparison(list(models), runs, comparisons)
    if html:
        page.save(html, pages.of_models(found))
    return found
