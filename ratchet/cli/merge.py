from pathlib import Path
from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import note
from ratchet.cli.import_ import report


def command(
    sources: Annotated[
        list[Path] | None, typer.Argument(help="Project folders, .ratchet folders or .jsonl exports.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name for the joined run.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy runs from other stores or exports, and join the shards of an eval into one run."""
    from ratchet.api.store import merge

    result = merge(sources or (), name)
    for line in result.problems:
        note(line)
    report(result, as_json)
