"""`ratchet topics`."""

from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag, RunArgument
from ratchet.cli._output import print_blocks, print_json


def command(
    run: RunArgument = None,
    lexical: Annotated[bool, typer.Option("--lexical", help="Group by wording, with no model.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Group a run's requests into topics, and say how often each fails."""
    from ratchet.api.topics import topics
    from ratchet.reporting.topics import topics_blocks

    chosen, found = topics(run, lexical=lexical)
    if as_json:
        print_json({"run_id": chosen.id, **vars(found)})
    else:
        print_blocks(topics_blocks(chosen.title, found))
