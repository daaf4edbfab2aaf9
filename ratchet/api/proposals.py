"""`ratchet proposals`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from ratchet.config import Project
from ratchet.gating.holdout_result import HoldoutResult
from ratchet.gating.ledger import Ledger
from ratchet.optimizer.proposals.apply import accept, reject, revert, stale_reasons
from ratchet.optimizer.proposals.proposals import Proposal, load, load_all
from ratchet.recorder.store.store import Store
from ratchet.reporting import page, pages
from ratchet.reporting.paths import prepare
from ratchet.reporting.proposal_readme import readme
from ratchet.reporting.verdict import VerdictReport
from ratchet.reporting.verdict_wording import of_proposal, summary
from ratchet.results import PathLike

__all__ = ["Proposal", "accept", "reject", "revert"]


@dataclass(frozen=True)
class ProposalView:
    """A proposal beside the project as it is now."""

    proposal: Proposal
    stale: str | None  # why its verdict no longer applies

    def report(self) -> VerdictReport:
        return of_proposal(self.proposal, self.stale)

    def markdown(self) -> str:
        return readme(self.proposal, self.stale)

    def summary(self) -> dict[str, Any]:
        return summary(self.proposal) | {"stale": self.stale}

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.proposal)) | self.summary()


def list_proposals(project: Project, warn: Callable[[str], None]) -> list[ProposalView]:
    """Newest first. `warn` is told of any that is damaged."""
    found = load_all(project, warn)
    stale = stale_reasons(project, found)
    return [ProposalView(proposal, stale.get(proposal.id)) for proposal in found]


def show_proposal(project: Project, reference: str, html: PathLike | None = None) -> ProposalView:
    proposal = load(project, reference)
    view = ProposalView(proposal, stale_reasons(project, [proposal]).get(proposal.id))
    if html:
        prepare(project, html=html)
        page.save(html, pages.of_verdict(view.report(), Store(project), proposal))
    return view


def looks_since(project: Project, result: HoldoutResult) -> int:
    """How many more looks its suite's holdout has had."""
    looks = Ledger(project).looks.values()
    return sum(look.suite == result.suite and look.at > result.created_at for look in looks)
