import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer
from typer import Option

from ratchet.cli._options import (
    BudgetOption,
    ConcurrencyOption,
    HtmlOption,
    JsonFlag,
    MarginOption,
    MarkdownOption,
    MaxCostOption,
    SuiteArgument,
    WornFlag,
)
from ratchet.cli._output import print_json, say


def command(
    suite: SuiteArgument = None,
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
    margin: MarginOption = None,
    budget: BudgetOption = None,
    max_cost: MaxCostOption = None,
    seed: Annotated[int, Option(help="Orders the cases. Splits never depend on it.")] = 0,
    use_worn_holdout: WornFlag = False,
    concurrency: ConcurrencyOption = None,
    markdown: MarkdownOption = None,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Test your uncommitted change, or a branch, against a git commit on held-out cases.

    The cases and scorers are the commit's. Exits 0 if the change passed, 1 if it did not, and 3 if it could
    not be judged.
    """
    from ratchet.api.gate import gate
    from ratchet.reporting.verdict_wording import closing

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
            say(f"\n{closing(result.exit_status)}")
    raise typer.Exit(result.exit_status)
