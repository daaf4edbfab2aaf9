from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import note, print_json, table

_SHOWN = 1000
_WIDEST = 10  # with more columns, each row is a list


def command(
    query: Annotated[
        str, typer.Argument(help="Views: runs, episodes, steps, tool_calls, scores, unfinished.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Query the store with DuckDB's SQL. It only reads."""
    from ratchet.api.store import select

    columns, rows, is_whole = select(query, None if as_json else _SHOWN)
    if as_json:
        print_json(rows)
    elif len(columns) <= _WIDEST or not rows:
        table(columns, (list(row.values()) for row in rows))
    else:
        for number, row in enumerate(rows, 1):
            table([f"row {number}", ""], [*row.items(), ()])
    if not is_whole:
        note(f"These are the first {_SHOWN:,} rows. --json prints them all.")
