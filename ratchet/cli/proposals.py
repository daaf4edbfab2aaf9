import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli._options import HtmlOption, JsonFlag
from ratchet.cli._output import note, print_json, say, table

if TYPE_CHECKING:
    from ratchet.api.proposals import Proposal

app = typer.Typer(help="Read, accept, reject and revert the optimizer's patches.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID", help="A proposal's id, or the start of it.")]


@app.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the proposals, newest first."""
    from ratchet.api.proposals import list_proposals
    from ratchet.config import Project
    from ratchet.reporting.verdict_wording import PROPOSAL_COLUMNS, proposal_row

    found = list_proposals(Project.load(required=False), warn=lambda problem: note(f"Warning: {problem}"))
    if as_json:
        print_json([view.summary() for view in found])
    elif not found:
        say("There are no proposals yet. Run `ratchet optimize`.")
    else:
        table(PROPOSAL_COLUMNS, (proposal_row(view.proposal, view.stale) for view in found))


@app.command()
def show(
    proposal_id: Id,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    patch: Annotated[bool, typer.Option("--patch", help="Only the diff, for `git apply`.")] = False,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a proposal's verdict, evidence and diff."""
    from ratchet.api.proposals import show_proposal
    from ratchet.config import Project

    view = show_proposal(Project.load(required=False), proposal_id, html)
    if as_json:
        print_json(view.to_dict())
    elif patch:
        sys.stdout.buffer.write(view.proposal.diff.encode())
    elif markdown:
        say(view.markdown())
    else:
        report = view.report()
        say(f"{report.title} ({view.proposal.status})\n\n{report.text()}")
        say("\n" + report.diff.replace("\r\n", "\n").rstrip())


@app.command()
def accept(
    proposal_id: Id,
    force: Annotated[
        bool, typer.Option("--force", help="Apply one that did not pass. It is recorded.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Apply a proposal to your files."""
    from ratchet.api import proposals
    from ratchet.config import Project

    proposal = proposals.accept(Project.load(required=False), proposal_id, force=force)
    if len(proposal.history) > 1 and (earlier := proposal.history[-2]).status == "rejected":
        note(f"It had been rejected{': ' + earlier.reason if earlier.reason else '.'}")
    _done(proposal, as_json, f"To undo it: ratchet proposals revert {proposal.id}")


@app.command()
def reject(
    proposal_id: Id,
    reason: Annotated[str, typer.Option(help="Why. It is kept with the proposal.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Turn a proposal down, so that its edits are not proposed again."""
    from ratchet.api import proposals
    from ratchet.config import Project

    _done(proposals.reject(Project.load(required=False), proposal_id, reason), as_json)


@app.command()
def revert(proposal_id: Id, as_json: JsonFlag = False) -> None:
    """Restore the files that accepting a proposal changed."""
    from ratchet.api import proposals
    from ratchet.config import Project

    _done(proposals.revert(Project.load(required=False), proposal_id), as_json)


def _done(proposal: "Proposal", as_json: bool, more: str = "") -> None:
    from ratchet.reporting.verdict_wording import decided, summary

    if as_json:
        print_json(summary(proposal))
    else:
        say(f"{decided(proposal)} {more}".strip())
