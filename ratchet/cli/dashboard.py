import os
import sys
from pathlib import Path
from typing import Annotated

import typer

_SERVER = Path(__file__).parents[1] / "dashboard" / "server.py"


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8501, or any free port if that is taken.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. On any but loopback, the dashboard is read-only.")
    ] = "127.0.0.1",
    allow_writes: Annotated[
        bool,
        typer.Option(
            "--allow-writes", help="Let everyone who can reach --host label, start audits and apply patches."
        ),
    ] = False,
) -> None:
    """Browse failures, traces and proposals in a web browser."""
    import json
    import subprocess

    # -P keeps the working folder off sys.path, so no module of the project can stand in for a library.
    options = json.dumps({"host": host, "port": port, "allow_writes": allow_writes})
    arguments = [sys.executable, "-P", str(_SERVER), options]
    if os.name == "posix":
        os.execv(sys.executable, arguments)
    raise typer.Exit(subprocess.call(arguments))
