"""`ratchet analyze`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ratchet.cli._options import HtmlOption, JsonFlag, RunArgument
from ratchet.cli._output import print_blocks, print_json

if TYPE_CHECKING:
    from ratchet.api.analyze import Analysis


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def command(
    run: RunArgument = None,
    every: Annotated[bool, typer.Option("--all", help="Every run but the optimizer's, with trends.")] = False,
    tag: Annotated[str | None, _option("TAG", "Only the episodes with this tag.", "--tag")] = None,
    pattern: Annotated[str | None, _option("N", "Show one pattern's examples, by rank or id.")] = None,
    baseline: Annotated[
        str | None, _option("RUN", "List patterns new or gone since then. Default: the suite's last run.")
    ] = None,
    mutates: Annotated[list[str] | None, _option("TOOL", "This tool changes state. Repeatable.")] = None,
    read_only: Annotated[list[str] | None, _option("TOOL", "This tool does not. Repeatable.")] = None,
    detector: Annotated[
        list[str] | None, _option("FILE.py:NAME", "A detector of your own. Repeatable.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Audit the unexplained failures, and passes to compare.")
    ] = False,
    model: Annotated[str | None, _option("NAME", "The model for --explain. Default: the analyst.")] = None,
    max_requests: Annotated[
        int, typer.Option(metavar="N", min=2, help="The most that --explain sends.")
    ] = 120,
    max_cost: Annotated[
        float | None,
        typer.Option(metavar="COST", min=0, help="The most that --explain spends."),
    ] = None,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say why a run's episodes failed and what to fix first."""
    import shlex

    from ratchet.api.analyze import analyze
    from ratchet.reporting.analysis import pattern_blocks

    found = analyze(
        run, all_runs=every, tag=tag, baseline=baseline, mutates=mutates or (), read_only=read_only or (),
        detectors=detector or (), explain=explain, model=model, max_requests=max_requests, max_cost=max_cost,
        html=html,
    )  # fmt: skip
    shown = None if pattern is None else found.pattern(pattern)
    if as_json:
        print_json(found.to_dict())
    elif shown:
        print_blocks(pattern_blocks(found.store, found.report, shown))
    else:
        again = ["ratchet", "analyze", *([run] if run else ["--all"] if every else [])]
        given = {"--tag": [tag], "--mutates": mutates, "--read-only": read_only, "--detector": detector}
        for flag, values in given.items():
            again += [word for value in values or () if value for word in (flag, value)]
        show(found, shlex.join(again))


def show(found: "Analysis", again: str) -> None:
    """`again` is the command that gives the same ranks."""
    from ratchet.reporting.analysis import report_blocks

    print_blocks(report_blocks(found.store, found.report, found.title, again, found.base_run, found.changes))
