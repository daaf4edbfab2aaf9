"""`ratchet.gate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait_resumably
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.files import write
from ratchet.gating.arms.scratch import scratch_folder
from ratchet.gating.arms.versions import Versions
from ratchet.gating.holdout_result import Guardrail
from ratchet.gating.ledger import one_look_at_a_time
from ratchet.gating.working_tree import Cases, ChangeGate, GateOptions, GateOutcome
from ratchet.keys import hide_keys
from ratchet.recorder.store.store import Store
from ratchet.reporting import page, pages
from ratchet.reporting.amounts import spent
from ratchet.reporting.paths import prepare
from ratchet.reporting.verdict import VerdictReport
from ratchet.reporting.verdict_wording import headline, of_holdout
from ratchet.results import Frame, PathLike, frame_of, plain


@dataclass(frozen=True, kw_only=True)
class GateResult(GateOutcome):
    @property
    def exit_status(self) -> int:
        if self.passed:
            return 0
        return 1 if self.judged else 3

    @property
    def id(self) -> str | None:
        return self.record.id if self.record else None

    @property
    def guardrails(self) -> Sequence[Guardrail]:
        return self.record.guardrails if self.record else ()

    @property
    def judges(self) -> Sequence[str]:
        return self.record.judges if self.record else ()

    def report(self) -> VerdictReport:
        title = f"Gate against {self.against[:8]}"
        report = VerdictReport(title=title, headline=self.message, tone="warn", warnings=self.warnings)
        if self.record:
            report = of_holdout(self.record)
        total = [("Spent", spent(self.episodes, self.cost))] if self.episodes else []
        return replace(report, facts=[*report.facts, *total])

    def markdown(self) -> str:
        """For a pull request."""
        return hide_keys(self.report().markdown())

    def frame(self) -> Frame:
        """One row for each slice."""
        return frame_of(self.slices)

    def to_dict(self) -> dict[str, Any]:
        """`id` names the stored evidence."""
        shown = {key: value for key, value in vars(self).items() if key != "record"}
        return plain(shown | {key: getattr(self, key) for key in ("id", "guardrails", "judges")})


def gate(
    suite: str | None = None,
    *,
    against: str = "HEAD",
    folder: PathLike = ".",
    validation: bool = False,
    whole_suite: bool = False,
    margin: float | None = None,
    budget: int | None = None,
    max_cost: float | None = None,
    seed: int = 0,
    use_worn_holdout: bool = False,
    concurrency: int | None = None,
    markdown: PathLike | None = None,
    html: PathLike | None = None,
) -> GateResult:
    """Test the project's working tree against a git commit, on that commit's held-out cases.

    The arguments are the options of `ratchet gate`.
    """
    if validation and whole_suite:
        raise RatchetError("Give --validation or --whole-suite, not both.")
    if margin is not None and not 0 < margin < 1:
        raise RatchetError("--margin is a share between 0 and 1: 0.05 allows a loss of five points.")
    on: Cases = "validation" if validation else "all" if whole_suite else "holdout"
    options = GateOptions(
        on=on,
        margin=margin,
        budget=budget,
        max_cost=max_cost,
        seed=seed,
        use_worn=use_worn_holdout,
        concurrency=concurrency,
    )
    project = Project.load(Path(folder))
    prepare(project, markdown=markdown, html=html)
    with scratch_folder() as scratch:
        versions = Versions(project, against, suite, scratch)
        with one_look_at_a_time(project):
            found = wait_resumably(ChangeGate(project, versions, options, note).run(progress))
    result = GateResult(**vars(found))
    if found.record:
        result = replace(result, message=headline(found.record))
    if markdown:
        write(Path(markdown), result.markdown().encode())
    if html:
        page.save(html, pages.of_verdict(result.report(), Store(project), result.record))
    return result
