import sys
from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import print_json, say


def command(
    offline: Annotated[bool, typer.Option("--offline", help="Send no request to a model.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the settings, tools, cases, store and model, and say how to fix what is wrong.

    Sends one short request to each model: the agent's, the analyst, the judges' and the simulated
    user's. Exits with 2 for a problem in the project, 3 for one outside.
    """
    import asyncio
    from contextlib import redirect_stdout

    from ratchet.api.doctor import examine

    with redirect_stdout(sys.stderr):
        checks = asyncio.run(examine(offline))
    status = min((check.exit_status for check in checks if check.exit_status), default=0)
    if as_json:
        listed = [{"name": c.name, "status": c.status, "detail": c.detail} for c in checks]
        print_json({"ok": not status, "checks": listed})
    else:
        for check in checks:
            say(f"{check.status:<8} {check.name}: {check.detail}")
    raise typer.Exit(status)
