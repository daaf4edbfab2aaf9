from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import print_json, say
from ratchet.text import plural


def command(
    file: Annotated[Path, typer.Argument(help="Ending in .jsonl, .jsonl.gz or .parquet.")],
    run: Annotated[str | None, typer.Option(help="Only this run; the default is all of them.")] = None,
    view: Annotated[str | None, typer.Option(help="The rows of this SQL view, such as steps.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write whole episodes as JSONL, which merge reads, or a view as Parquet or JSONL."""
    from ratchet.api.store import export

    count = export(file, run, view)
    if as_json:
        print_json({"file": str(file), "rows": count})
    else:
        say(f"Wrote {plural(count, 'row' if view else 'episode')} to {file}.")
