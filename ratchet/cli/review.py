"""`ratchet review`."""

from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import print_json, say
from ratchet.text import plural


def command(
    before: Annotated[str, typer.Argument(help="A run's id or name.")],
    after: Annotated[str, typer.Argument(help="The run of the changed agent.")],
    picks: Annotated[Path | None, typer.Option(exists=True, help="The sheet, once it is filled in.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare two runs' changed cases side by side, without knowing which answer is whose."""
    from ratchet.api import judges
    from ratchet.config import Project
    from ratchet.reporting.judges import preferred

    project = Project.load(required=False)
    if picks:
        found = judges.preference(project, before, after, picks)
        if as_json:
            print_json(found)
        else:
            say("\n".join(preferred(found, before, after)))
        return
    sheet = judges.pairs_sheet(project, before, after)
    if as_json:
        print_json({"pairs": len(sheet.rows), "file": sheet.path if sheet.rows else None})
    elif not sheet.rows:
        say("No case's verdict changed between these runs, so there is nothing to review.")
    else:
        count, path = plural(len(sheet.rows), "changed case"), sheet.path
        say(f"Wrote {count} to {path}." if sheet.written else f"{path} already holds the {count}.")
        say(f"Write A, B or same under `better`, then: ratchet review {' '.join(sheet.runs)} --picks {path}")
