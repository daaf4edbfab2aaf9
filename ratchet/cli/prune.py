from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import print_json, say
from ratchet.text import plural
from ratchet.values import seconds_in


def command(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 12h, 30d or 8w.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete old episodes for good."""
    from ratchet.api.store import prune

    pruned = prune(seconds_in(older_than, "--older-than"), dry_run=dry_run)
    if as_json:
        print_json(pruned._asdict())
    else:
        counts = f"{plural(pruned.episodes, 'episode')} and {plural(pruned.runs, 'run')}"
        say(f"{'Would delete' if dry_run else 'Deleted'} {counts}.")
