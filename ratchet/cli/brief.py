import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from ratchet.cli._options import JsonFlag, SuiteArgument
from ratchet.cli._output import print_json, say
from ratchet.text import plural


def command(
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder, or an earlier brief.")],
    suite: SuiteArgument = None,
    from_run: Annotated[
        str | None, Option("--from", metavar="RUN", help="Also include this run's failures and feedback.")
    ] = None,
    budget: Annotated[
        int, Option(min=0, metavar="EPISODES", help="The most training cases to run, of those not yet run.")
    ] = 60,
    as_json: JsonFlag = False,
) -> None:
    """Write what a person or a coding agent needs to fix the agent, from training cases only."""
    from ratchet.api.brief import brief

    with redirect_stdout(sys.stderr):  # the project's own code may print
        result = brief(suite, out=out, from_run=from_run, budget=budget)
    if as_json:
        print_json(result)
        return
    episodes, patterns = plural(result.episodes, "episode"), plural(result.patterns, "pattern")
    say(f"Wrote {episodes} ({result.failed:,} failed) and {patterns}. Start with {out / 'README.md'}.")
    say("Ratchet cannot stop a program from reading the case file. If one does, the holdout tests nothing.")
