"""Several models on one suite, side by side."""

from dataclasses import dataclass
from typing import Any

from ratchet.analyzer.compare import Comparison
from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.run_checks import exit_status
from ratchet.reporting import amounts
from ratchet.reporting.comparison import gain
from ratchet.reporting.eval_wording import usage_figures
from ratchet.results import Frame, frame_of


@dataclass(frozen=True)
class ModelComparison:
    """A run for each model, and a test of each later one against the first."""

    models: list[str]
    runs: list[EvalResult]
    comparisons: list[Comparison]

    @property
    def exit_status(self) -> int:
        """Of the runs' own checks. That a model is worse than the first fails nothing."""
        return exit_status([check for run in self.runs for check in run.checks])

    @property
    def cached(self) -> int:
        return sum(run.cached for run in self.runs)

    def to_dict(self) -> dict[str, Any]:
        return {
            "models": self.models,
            "runs": [run.to_dict() for run in self.runs],
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
            "cached": self.cached,
        }

    def frame(self) -> Frame:
        """One row for each model."""
        return frame_of(
            {key: getattr(run, key) for key in ("model", "run_id", "pass_rate", "mean_score", "errored")}
            | {key: getattr(comparison, key, None) for key in ("verdict", "delta")}
            | vars(run.usage)
            for run, comparison in zip(self.runs, [None, *self.comparisons], strict=True)
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows, as text."""
        header = ["model", "pass rate (95% interval)", "errored", "against the first"]
        rows = [
            [
                model,
                amounts.rate(run.pass_rate, run.interval),
                f"{run.errored:,}",
                f"{comparison.verdict}: {gain(model, comparison).figure}" if comparison else "",
                *usage_figures(run.usage).values(),
            ]
            for model, run, comparison in zip(self.models, self.runs, [None, *self.comparisons], strict=True)
        ]
        return [*header, *usage_figures(self.runs[0].usage)], rows

    def notes(self) -> list[str]:
        notes = ["Cost and tokens are the means for an episode."]
        if any(run.usage.cost is None for run in self.runs):
            notes.append("For a cost, give the model a price under `prices` in ratchet.yaml.")
        for model, comparison in zip(self.models[1:], self.comparisons, strict=True):
            notes += [f"{model}: {warning}" for warning in comparison.warnings]
        if self.cached:
            notes.append(f"Replies from the cache, with their recorded latency: {self.cached:,}.")
        return notes
