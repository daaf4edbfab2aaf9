from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli._output import JsonFlag, note, print_json, say


def command(
    files: Annotated[list[Path], typer.Argument(help="Files or folders; the format is detected.")],
    name: Annotated[str | None, typer.Option(help="Put them in one run of this name.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Store traces that other tools recorded."""
    from ratchet.config import Project
    from ratchet.recorder.importing import import_files
    from ratchet.recorder.store import Store
    from ratchet.text import plural

    result = import_files(Store(Project.load(required=False)), files, name)
    for line in result.problems[:20] + result.notes:
        note(line)
    if result.skipped:
        note(f"Skipped {plural(result.skipped, 'bad record')}. Correct the file and import it again.")
    if as_json:
        print_json(
            {
                "runs": sum(added > 0 for _, added in result.runs),
                "episodes": sum(added for _, added in result.runs),
                "by_run": [{"run_id": r.id, "name": r.name, "episodes": added} for r, added in result.runs],
                "already_stored": result.known,
                "skipped": result.skipped,
                "problems": result.problems + result.notes,
            }
        )
        return
    for run, added in result.runs:
        say(f"{run.name}: {plural(added, 'new episode')} (run {run.id})")
    if result.known:
        say(f"Already stored: {plural(result.known, 'episode')}.")
    if len(result.runs) == 1:
        say("Next: ratchet analyze")
    else:
        say("Next: ratchet analyze RUN (without RUN, the last one above), or ratchet compare BASE NEW")
