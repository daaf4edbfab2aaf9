"""`ratchet agreement`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli._options import JsonFlag, LabelsOption, RunArgument
from ratchet.cli._output import print_json, say, table
from ratchet.errors import RatchetError
from ratchet.text import listed, plural

if TYPE_CHECKING:
    from ratchet.api.judges import Sheet


def command(
    run: RunArgument = None,
    labels: LabelsOption = None,
    scorer: Annotated[str, typer.Option(help="The name of the scores to compare.")] = "judge",
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Write a random sample of N episodes to label.")
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="The labelled episodes are a random sample that you drew.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure how well a judge agrees with your own labels, and correct the pass rate for its errors."""
    from ratchet.api import judges
    from ratchet.config import Project
    from ratchet.reporting import judges as words

    if sample and (labels or random):
        raise RatchetError("Draw the --sample first. Label it, then give the file with --labels alone.")
    project = Project.load(required=False)
    if sample:
        _offer(judges.sample_sheet(project, run, sample, scorer), scorer, as_json)
        return
    found = judges.agreement(project, run, scorer, labels, random)
    if as_json:
        print_json(found)
        return
    say(words.agrees(found, scorer))
    table(*words.confusion_table(found))
    say("\n".join([*words.differences(found), *words.corrected(found)]))
    if found.to_label:
        say(f"The random sample counts up to its first gap. Still to label: {listed(found.to_label)}.")
    elif not found.corrected:
        say("To draw one, use --sample.")


def _offer(sheet: "Sheet", scorer: str, as_json: bool) -> None:
    [run_id], path = sheet.runs, sheet.path
    if as_json:
        print_json({"run_id": run_id, "sample": sheet.rows, "file": path})
        return
    drawn = f"a random sample of {plural(len(sheet.rows), 'episode')}"
    say(f"Wrote {drawn} to {path}." if sheet.written else f"{path} already holds {drawn}.")
    option = "" if scorer == "judge" else f" --scorer {scorer}"
    then = f"ratchet agreement {run_id} --labels {path}{option}"
    say(f"Write pass, fail or can't tell in each row, then: {then}")
