"""proposals/<id>/README.md, a description for a pull request."""

from ratchet.optimizer.proposals.proposals import Proposal
from ratchet.reporting.verdict_wording import of_proposal
from ratchet.text import markdown_text


def readme(proposal: Proposal, stale: str | None = None) -> str:
    edits = "".join(f"- {markdown_text(str(edit))}\n" for edit in proposal.edits)
    return f"{of_proposal(proposal, stale).markdown()}\n### Edits\n\n{edits}"
