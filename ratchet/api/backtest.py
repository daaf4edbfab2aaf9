"""`ratchet.backtest`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait_resumably
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.files import read_text, write
from ratchet.gating.backtest import change as changes
from ratchet.gating.backtest.change import RequestChange
from ratchet.gating.backtest.figures import BacktestFigures
from ratchet.gating.backtest.logs import POOL, Logs, read_tools
from ratchet.gating.backtest.session import SAMPLE, Backtest, BacktestOptions
from ratchet.gating.holdout_result import HoldoutResult
from ratchet.gating.ledger import one_look_at_a_time
from ratchet.gating.trials import cases_of
from ratchet.keys import hide_keys
from ratchet.optimizer.proposals.proposals import load_all
from ratchet.recorder.store.store import Store
from ratchet.records import Split
from ratchet.reporting import page, pages
from ratchet.reporting.backtest import estimate_sentence
from ratchet.reporting.paths import prepare
from ratchet.reporting.verdict import VerdictReport
from ratchet.reporting.verdict_wording import of_holdout
from ratchet.results import Frame, PathLike, RunReference, frame_of, plain

_OF_THE_TEST = (
    *("id", "verdict", "passed", "delta", "interval", "wins", "losses", "guardrails", "cumulative_risk"),
    *("exit_status", "diff"),
)


@dataclass(frozen=True)
class BacktestResult:
    """Each key of `to_dict()` is an attribute too."""

    record: HoldoutResult
    figures: BacktestFigures

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_TEST:
            return getattr(self.record, name)
        if name in (*BacktestFigures.__struct_fields__, "decisions_changed"):
            return getattr(self.figures, name)
        raise AttributeError(name)

    def report(self) -> VerdictReport:
        return of_holdout(self.record)

    def markdown(self) -> str:
        """For a pull request."""
        return hide_keys(self.report().markdown())

    def frame(self) -> Frame:
        """One row for each way in which decisions changed."""
        return frame_of(self.figures.shifts)

    def to_dict(self) -> dict[str, Any]:
        keys = (*_OF_THE_TEST, "decisions_changed", *BacktestFigures.__struct_fields__)
        return plain({"message": self.report().headline} | {key: getattr(self, key) for key in keys})


def backtest(
    run: RunReference,
    *,
    prompt: PathLike | None = None,
    model: str | None = None,
    tools: PathLike | None = None,
    against: str | None = None,
    which: str | None = None,
    detectors: Sequence[str] = (),
    analyst: str | None = None,
    logged_model: str | None = None,
    sample: int = SAMPLE,
    margin: float | None = None,
    max_cost: float | None = None,
    use_worn_holdout: bool = False,
    concurrency: int | None = None,
    folder: PathLike = ".",
    markdown: PathLike | None = None,
    html: PathLike | None = None,
) -> BacktestResult:
    """Send a run's logged requests again with a change, and test whether fewer decisions are wrong.

    No tool runs, and none of the agent's code. The arguments are the options of `ratchet backtest`.
    """
    if not (prompt or model or tools or against):
        raise RatchetError("Name the change: --prompt FILE, --model M, --tools FILE or --against REF.")
    if prompt and against:
        raise RatchetError("Give --prompt or --against, not both.")
    if which and not prompt:
        raise RatchetError("--which says which prompt --prompt replaces. Give both.")
    if margin is not None and not 0 < margin < 1:
        raise RatchetError("--margin is a share between 0 and 1: 0.05 allows a loss of five points.")
    if sample < 1:
        raise RatchetError("--sample should be 1 or more.")
    project = Project.load(Path(folder), required=False)
    prepare(project, markdown=markdown, html=html)
    logs = read_logs(project, run, sample, tools, logged_model)
    change, parts = RequestChange(), []
    if prompt:
        text, forms = _new_prompt(Path(prompt)), changes.forms_in(logs, which)
        change, parts = (
            changes.to_prompt(changes.meant_by(forms, text), text),
            [f"prompt {Path(prompt).name}"],
        )
    elif against:
        change, parts = changes.since_commit(project, against, logs), [f"prompts since {against}"]
    if change.prompts:
        logs = logs.under(change.prompts)
    if model:
        change, parts = replace(change, model=model), [*parts, f"model {model}"]
    if tools and logs.has_schemas:
        change, parts = replace(change, tools=read_tools(Path(tools))), [*parts, f"tools {Path(tools).name}"]
    options = BacktestOptions(
        detectors=[detectors] if isinstance(detectors, str) else detectors,
        analyst=analyst,
        sample=sample,
        margin=margin,
        max_cost=max_cost,
        use_worn=use_worn_holdout,
        concurrency=concurrency,
    )
    with one_look_at_a_time(project):
        session = Backtest(project, logs, options, change.version, note)
        record = wait_resumably(_test(session, change, ", ".join(parts) or "no change"), "reply")
    assert record.backtest
    result = BacktestResult(record, record.backtest)
    if markdown:
        write(Path(markdown), result.markdown().encode())
    if html:
        page.save(html, pages.of_verdict(result.report(), Store(project), None))
    return result


def read_logs(
    project: Project,
    run: RunReference,
    sample: int,
    tools: PathLike | None,
    logged_model: str | None,
    *,
    since: float | None = None,
    also: Collection[str] = (),
) -> Logs:
    store = Store(project)
    schemas = read_tools(Path(tools)) if tools else ()
    logs = Logs.load(store, store.run(run), max(POOL, 2 * sample), schemas, since=since, also=also)
    return logs.with_model(logged_model, project.config.agent.model)


async def _test(session: Backtest, change: RequestChange, described: str) -> HoldoutResult:
    session.check(change)
    searched = {p.backtest.run_id for p in load_all(session.project, note) if p.backtest}
    split: Split | None = "holdout" if session.logs.run.id in searched else None
    if split:
        note("A proposal was learnt from these logs, so only their held-out conversations are tested.")
    spec, plan = session.spec_for(change), await session.plan(split)
    note(estimate_sentence(session.estimate(spec, plan), len(cases_of(plan.units))))
    async with session.asker:
        with progress("Conversations", None) as session.replayer.tick:
            record = await session.look(spec, plan, described)
    session.finish()
    return record


def _new_prompt(path: Path) -> str:
    if not (text := read_text(path.parent, path.name)).strip():
        raise RatchetError(f"{path} is empty. It should hold the whole new prompt.")
    return text
