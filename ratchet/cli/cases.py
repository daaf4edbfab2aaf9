"""`ratchet cases`."""

from collections.abc import Iterable
from typing import Annotated

import typer
from typer import Argument, Option

from ratchet.cli._options import JsonFlag, RunArgument
from ratchet.cli._output import note, print_json, say, table
from ratchet.errors import RatchetError

app = typer.Typer(
    help="Check and list cases, or make new ones from traffic and failures.", no_args_is_help=True
)

Target = Annotated[
    str | None, Argument(metavar="[SUITE_OR_FILE]", help="Not needed if ratchet.yaml has one suite.")
]
SuiteOption = Annotated[str | None, Option(help="The suite to add to; not needed if there is one.")]


@app.command()
def check(target: Target = None, as_json: JsonFlag = False) -> None:
    """Read the cases and say what was found, without running them."""
    from ratchet.api.suites import check_cases
    from ratchet.reporting.cases import inventory_lines

    found = check_cases(target)
    _warn(found.warnings)
    _show(found, inventory_lines(found), as_json)


@app.command("list")
def list_cases(
    target: Target = None,
    tag: Annotated[list[str] | None, Option(help="Only cases with this tag. Repeatable.")] = None,
    split: Annotated[str | None, Option(help="Only train, validation or holdout.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the cases as they were read."""
    from ratchet.api.suites import read_suite
    from ratchet.reporting.cases import CASE_COLUMNS, case_rows

    suite = read_suite(target)
    _warn(suite.warnings)
    cases = suite.select(tags=tag or (), split=split)
    if as_json:
        print_json([case.to_dict() for case in cases])
    else:
        table(CASE_COLUMNS, case_rows(suite, cases))


@app.command()
def sample(
    run: RunArgument = None,
    count: Annotated[int, Option("--n", min=1, max=100_000, help="How many cases to add.")] = 200,
    suite: SuiteOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw cases from a run of traffic, with each topic in proportion and no near-duplicates."""
    from ratchet.api.cases import sample_cases
    from ratchet.config import Project
    from ratchet.reporting.cases import added_lines

    result = sample_cases(Project.load(), suite, run, count)
    _show(result, added_lines(result), as_json)


@app.command()
def add(
    run: RunArgument = None,
    suite: SuiteOption = None,
    pattern: Annotated[str | None, Option(help="Only the failures of this pattern, by its id.")] = None,
    episode: Annotated[list[str] | None, Option(help="This episode, instead of a run's. Repeatable.")] = None,
    expected: Annotated[str | None, Option(help="The right answer to the one --episode.")] = None,
    drafts: Annotated[bool, Option("--drafts", help="Add the drafts that you have reviewed.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Turn a run's failed episodes into regression cases, always in the train split."""
    from ratchet.api.cases import add_episodes, add_failures, keep_drafts
    from ratchet.config import Project
    from ratchet.reporting.cases import added_lines

    if episode and (run or pattern):
        raise RatchetError("Give --episode alone, without a run or --pattern.")
    if expected is not None and len(episode or ()) != 1:
        raise RatchetError("--expected is the right answer to one episode. Name it with --episode.")
    if drafts and (run or pattern or episode):
        raise RatchetError("Give --drafts alone, without a run, --pattern or --episode.")
    if drafts:
        result = keep_drafts(Project.load(), suite)
    elif episode:
        result = add_episodes(Project.load(), suite, episode, expected)
    else:
        result = add_failures(Project.load(), suite, run, pattern)
    _show(result, added_lines(result), as_json)


@app.command()
def draft(
    about: Annotated[str, Argument(metavar="PATTERN_OR_TOPIC", help="A pattern's id, or a topic's title.")],
    run: RunArgument = None,
    count: Annotated[int, Option("--n", min=1, max=200, help="How many to write.")] = 10,
    model: Annotated[str | None, Option(help="Default: the suite's judge_model, or the analyst.")] = None,
    suite: SuiteOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Have a model write new wordings of the training cases of a pattern or topic, for you to review."""
    from ratchet.api.cases import draft_cases
    from ratchet.config import Project
    from ratchet.reporting.cases import added_lines

    result = draft_cases(Project.load(), suite, run, about, count, model)
    _show(result, added_lines(result), as_json)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}")


def _show(result: object, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        say("\n".join(lines))
