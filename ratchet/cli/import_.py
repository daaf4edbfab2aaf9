import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import note, print_json, say
from ratchet.text import plural

if TYPE_CHECKING:
    from ratchet.api.import_traces import ImportResult


def command(
    files: Annotated[list[Path], typer.Argument(help="Files or folders; the format is detected.")],
    name: Annotated[str | None, typer.Option(help="Put them in one run of this name.")] = None,
    outcomes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A table of case ids and whether they passed.")
    ] = None,
    importer: Annotated[
        str | None,
        typer.Option(metavar="FILE.PY:NAME", help="Your function that reads a format of your own."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Store traces that other tools recorded."""
    from ratchet.api.import_traces import import_traces

    result = import_traces(files, name=name, outcomes=outcomes, importer=importer)
    for line in result.problems[:40]:
        note(line)
    if result.skipped:
        note(f"Skipped {plural(result.skipped, 'bad record')}. Correct the file and import it again.")
    report(result, as_json)


def report(result: "ImportResult", as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
        return
    for run in result.by_run:
        say(f"{run['name'] or run['run_id']}: {plural(run['episodes'], 'new episode')} (run {run['run_id']})")
    if result.already_stored:
        say(f"Already stored: {plural(result.already_stored, 'episode')}.")
    say(f"Next: {_next_step(result)}")


def _next_step(result: "ImportResult") -> str:
    from ratchet.api.store import has_outcomes

    if result.by_run and not any(has_outcomes(run["run_id"]) for run in result.by_run):
        first = result.by_run[0]
        return f"ratchet audit {shlex.quote(first['name'] or first['run_id'])} --model MODEL"
    return "ratchet analyze" + (" RUN, or ratchet compare BASE NEW" if len(result.by_run) > 1 else "")
