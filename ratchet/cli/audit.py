"""`ratchet audit`."""

from typing import Annotated

from typer import Exit, Option

from ratchet.cli._options import JsonFlag, RunArgument
from ratchet.cli._output import print_blocks, print_json, say


def command(
    run: RunArgument = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model that reads. Default: the analyst.")
    ] = None,
    sample: Annotated[int, Option(metavar="N", min=1, help="How many conversations to read.")] = 200,
    max_cost: Annotated[float | None, Option(metavar="COST", help="The most to spend.")] = None,
    estimate: Annotated[bool, Option("--estimate", help="Only say what it would cost.")] = False,
    rename: Annotated[
        tuple[str, str] | None, Option(metavar="ID TITLE", help="Only give a pattern another title.")
    ] = None,
    merge: Annotated[
        tuple[str, str] | None, Option(metavar="ID INTO", help="Only merge a pattern into another.")
    ] = None,
    not_a_fault: Annotated[
        str | None, Option(metavar="ID", help="Only stop counting a pattern as a failure.")
    ] = None,
    is_a_fault: Annotated[str | None, Option(metavar="ID", help="Only undo --not-a-fault.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Have a model read conversations that have no labels, and say what is going wrong."""
    from ratchet.api import audit as verbs
    from ratchet.config import Project
    from ratchet.reporting.audit import audit_blocks, edit_sentence, estimate_sentence

    project = Project.load(required=False)
    edited = [
        rename and verbs.rename_pattern(project, *rename),
        merge and verbs.merge_patterns(project, *merge),
        not_a_fault and verbs.mark_pattern(project, not_a_fault, is_fault=False),
        is_a_fault and verbs.mark_pattern(project, is_a_fault, is_fault=True),
    ]
    if patterns := [pattern for pattern in edited if pattern]:
        if as_json:
            print_json({"patterns": patterns})
        else:
            say("\n".join(map(edit_sentence, patterns)))
        return
    found = verbs.audit(run, model=model, sample=sample, max_cost=max_cost, estimate=estimate)
    if as_json:
        print_json(found.to_dict())
    elif found.estimate:
        say(estimate_sentence(found.estimate))
    else:
        print_blocks(audit_blocks(found))
    if found.outage or found.unread > found.read:
        raise Exit(3)
