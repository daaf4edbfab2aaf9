import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ratchet.cli._output import HtmlOption, JsonFlag, print_json, say


def command(
    suite: Annotated[str | None, Argument(help="Needed only if there are several suites.")] = None,
    against: Annotated[str, Option(metavar="REF", help="The git commit, branch or tag to beat.")] = "HEAD",
    validation: Annotated[
        bool,
        Option(
            "--validation", help="Only try it on the validation cases. No look is used, and it never passes."
        ),
    ] = False,
    whole_suite: Annotated[
        bool,
        Option("--whole-suite", help="Test on every split, for a change that was not learnt from the cases."),
    ] = False,
    margin: Annotated[
        float | None, Option(help="Pass if it is cheaper and loses less than this; 0.05 is five points.")
    ] = None,
    budget: Annotated[int | None, Option(min=1, metavar="EPISODES", help="The most episodes to run.")] = None,
    max_cost: Annotated[float | None, Option(min=1e-9, help="The most money to spend.")] = None,
    seed: Annotated[int, Option(help="Orders the cases. Splits never depend on it.")] = 0,
    use_worn_holdout: Annotated[
        bool, Option("--use-worn-holdout", help="Test on cases that have had five looks. It is recorded.")
    ] = False,
    concurrency: Annotated[int | None, Option(min=1, help="Episodes at once.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a report for a pull request.")
    ] = None,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Test your uncommitted change, or a branch, against a git commit on held-out cases.

    The cases and scorers are the commit's. Exits 0 if the change passed, 1 if it did not, and 3 if it could
    not be judged.
    """
    from ratchet.api.gate import gate

    with redirect_stdout(sys.stderr):  # the project's own code may print
        result = gate(
            suite, against=against, validation=validation, whole_suite=whole_suite, margin=margin,
            budget=budget, max_cost=max_cost, seed=seed, use_worn_holdout=use_worn_holdout,
            concurrency=concurrency, markdown=markdown, html=html,
        )  # fmt: skip
    if as_json:
        print_json(result.to_dict())
    else:
        say(result.report().text())
        if result.record:
            say("\nThe change passed." if result.passed else "\nThe change did not pass.")
    raise typer.Exit(result.exit_status)
