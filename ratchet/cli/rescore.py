"""`ratchet rescore`."""

from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag, RunArgument
from ratchet.cli._output import note, print_json, say


def command(
    run: RunArgument = None,
    suite: Annotated[
        str | None, typer.Option(help="Whose cases and scorers to use. Default: the run's.")
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Score a random sample of this many traffic episodes."),
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(help="Stop when judges have cost this much. Run it again to go on.")
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only say what it would cost.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a run's stored episodes again, without running the agent."""
    from ratchet.api.rescore import prepare, rescore
    from ratchet.reporting import rescoring as report

    rescoring = prepare(run, suite, sample, max_cost)
    expected = rescoring.estimate()
    if estimate:
        if as_json:
            print_json({"run_id": rescoring.run.id, "estimate": report.estimate_document(expected)})
        else:
            say(report.estimate_line(expected))
        return
    if expected.judges.requests or expected.already_judged:
        note(report.estimate_line(expected))
    rescore(rescoring)
    for warning in report.warnings(rescoring):
        note(warning)
    if as_json:
        print_json(report.result_document(rescoring, expected))
    else:
        say("\n".join(report.result_lines(rescoring)))
    if rescoring.asker.stopped:
        note(f"{rescoring.asker.stopped} Run it again to go on from here.")
        raise typer.Exit(3)
