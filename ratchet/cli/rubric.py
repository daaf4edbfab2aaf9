"""`ratchet rubric`."""

from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag, LabelsOption, RunArgument
from ratchet.cli._output import print_json, say, table


def command(
    run: RunArgument = None,
    labels: LabelsOption = None,
    suite: Annotated[str | None, typer.Option(help="Whose judge model to use. Default: the run's.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Draft a judge's rubric from half of your labels and comments, and measure it on the other half."""
    from ratchet.api.judges import rubric
    from ratchet.config import Project
    from ratchet.reporting import judges as words

    draft = rubric(Project.load(), run, labels, suite)
    if as_json:
        print_json(draft)
        return
    say(words.drafted(draft))
    say(words.agrees(draft.held_out, "On labels that it was not drafted from, it"))
    table(*words.confusion_table(draft.held_out))
    say("\n".join([*words.differences(draft.held_out), *words.draft_baselines(draft)]))
