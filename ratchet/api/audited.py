"""A run's audit for a front that stays open: what it found, what one would cost, and those under way."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from ratchet.analyzer.audit.notebook import (
    AuditFinding,
    AuditPattern,
    Notebook,
    load_notebook,
    notebook_version,
)
from ratchet.analyzer.audit.shares import AuditResult, PatternShare, SampleFindings, sample_findings
from ratchet.api.audit import SAMPLE, analyst_for, audit, stored_audit
from ratchet.api.workspace import Workspace
from ratchet.asking import Estimate
from ratchet.errors import RatchetError
from ratchet.keys import hide_keys
from ratchet.llm.address import locate
from ratchet.llm.models import LOCAL

__all__ = ["SAMPLE", "AuditFinding", "AuditPattern", "AuditResult", "PatternShare"]


def _notebook(workspace: Workspace) -> Notebook:
    root = workspace.project.root
    return workspace.memo.keep("notebook", None, (notebook_version(root),), partial(load_notebook, root))


def findings_of(workspace: Workspace, run_id: str) -> SampleFindings | None:
    """On the run's audited sample. None if it has had no audit."""
    notebook = _notebook(workspace)
    if not (sample := notebook.samples.get(run_id)):
        return None
    return workspace.keep("findings", [run_id], None, partial(sample_findings, notebook, sample))


def audit_of(workspace: Workspace, run_id: str) -> AuditResult | None:
    """The same, held against outcomes and labels, which takes longer."""
    return workspace.keep("audit", [run_id], None, partial(stored_audit, workspace.project, run_id))


def fault_in(workspace: Workspace, episode_id: str) -> AuditFinding | None:
    return _notebook(workspace).fault_in(episode_id)


def patterns(workspace: Workspace) -> dict[str, AuditPattern]:
    """Of every audit, by id. The id of a merged pattern gives the one that took it in."""
    filing = _notebook(workspace).filing
    return {name: filing.find(name) for name in filing.patterns}


@dataclass(frozen=True)
class Quote:
    """What an audit would send where."""

    run_id: str
    model: str
    sample: int
    host: str | None  # None for a model that runs on this machine
    estimate: Estimate


def default_model(workspace: Workspace, run_id: str) -> str | None:
    with suppress(RatchetError):  # none is named
        return analyst_for(workspace.store, workspace.runs[run_id].run, None).model
    return None


def quote(workspace: Workspace, run_id: str, model: str, sample: int) -> Quote:
    """Asks no model."""
    project = workspace.project
    analyst = project.analyst(model)
    estimating = partial(audit, run_id, folder=project.root, model=model, sample=sample, estimate=True)
    estimate = workspace.keep("quote", [run_id], (analyst.model_dump_json(), sample), estimating).estimate
    host = None if model.startswith(LOCAL) else urlsplit(locate(project, analyst).url).hostname
    return Quote(run_id, model, sample, host, estimate or Estimate())


@dataclass
class AuditJob:
    """An audit in the background."""

    quote: Quote
    replies: int = 0
    running: bool = True
    stopping: bool = False
    problem: str = ""  # why it ended early

    def run(self, workspace: Workspace, max_cost: float | None) -> None:
        asked, root = self.quote, workspace.project.root
        try:
            found = audit(
                asked.run_id,
                folder=root,
                model=asked.model,
                sample=asked.sample,
                max_cost=max_cost,
                advance=self._advance,
            )
            self.problem = found.outage or (
                "It stopped at the cost cap." if found.capped else found.why_unread
            )
        except (RatchetError, OSError) as error:
            self.problem = str(error)
        except Exception:
            logging.getLogger("ratchet").exception("An audit failed.")
            self.problem = "It failed. Ratchet's terminal has the details."
        finally:
            self.problem, self.running = hide_keys(self.problem), False

    def _advance(self) -> None:
        self.replies += 1
        if self.stopping:
            raise RatchetError("You stopped it. The replies so far are kept, and are not paid for again.")


class AuditJobs:
    """The latest audit that was started for each run. Threads may share it."""

    def __init__(self) -> None:
        self.by_run: dict[str, AuditJob] = {}  # replaced and never changed, so it is read without the lock
        self._lock = threading.Lock()

    def start(self, workspace: Workspace, asked: Quote, max_cost: float | None) -> None:
        with self._lock:
            if (earlier := self.by_run.get(asked.run_id)) and earlier.running:
                raise RatchetError("This run is being audited already.")
            job = AuditJob(asked)
            self.by_run = self.by_run | {asked.run_id: job}
        threading.Thread(target=job.run, args=(workspace, max_cost), daemon=True).start()

    def stop(self, run_id: str) -> None:
        """At the next reply."""
        if job := self.by_run.get(run_id):
            job.stopping = True
