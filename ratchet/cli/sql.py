from typing import Annotated

import typer

from ratchet.cli._output import JsonFlag, note, print_json, table

_SHOWN = 1000


def command(
    query: Annotated[
        str, typer.Argument(help="Views: runs, episodes, steps, tool_calls, scores, unfinished.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Query the store with DuckDB's SQL. It only reads."""
    from ratchet.config import Project
    from ratchet.recorder.query import select
    from ratchet.recorder.store import Store

    found = select(Store(Project.load(required=False)), query, None if as_json else _SHOWN + 1)
    if as_json:
        print_json(found.to_pylist())
        return
    table(found.column_names, (row.values() for row in found.slice(0, _SHOWN).to_pylist()))
    if found.num_rows > _SHOWN:
        note(f"These are the first {_SHOWN:,} rows. --json prints them all.")
