import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ratchet.cli._options import (
    DetectorOption,
    HtmlOption,
    JsonFlag,
    LoggedModelOption,
    MarginOption,
    MarkdownOption,
    MaxCostOption,
)
from ratchet.cli._output import print_json, say


def command(
    run: Annotated[str, Argument(help="The logs: a run's name or id.")],
    prompt: Annotated[Path | None, Option(metavar="FILE", help="The whole new system prompt.")] = None,
    model: Annotated[str | None, Option(help="Another model to answer the requests.")] = None,
    tools: Annotated[
        Path | None,
        Option(metavar="FILE", help="New tool schemas, as JSON. If the log has none, both arms get them."),
    ] = None,
    against: Annotated[
        str | None, Option(metavar="REF", help="Test your edits to the project's prompts since this commit.")
    ] = None,
    which: Annotated[
        str | None,
        Option(metavar="WORDS", help="With several prompts: words that only the one to change has."),
    ] = None,
    detector: DetectorOption = None,
    analyst: Annotated[str | None, Option(help="The model that scores decisions.")] = None,
    logged_model: LoggedModelOption = None,
    sample: Annotated[int, Option(min=1, help="The most conversations to test.")] = 200,
    margin: MarginOption = None,
    max_cost: MaxCostOption = None,
    use_worn_holdout: Annotated[
        bool, Option("--use-worn-holdout", help="Test on conversations that have had five looks.")
    ] = False,
    concurrency: Annotated[int | None, Option(min=1, help="Conversations at once.")] = None,
    markdown: MarkdownOption = None,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Test a change on logged conversations, with no labels and no tool run.

    Exits 0 if the change passed, 1 if it did not, and 3 if it could not be judged. After an interruption,
    the same command goes on where it stopped.
    """
    from ratchet.api.backtest import backtest
    from ratchet.reporting.verdict_wording import closing

    with redirect_stdout(sys.stderr):  # a detector may print
        result = backtest(
            run, prompt=prompt, model=model, tools=tools, against=against, which=which,
            detectors=detector or (), analyst=analyst, logged_model=logged_model, sample=sample,
            margin=margin, max_cost=max_cost, use_worn_holdout=use_worn_holdout, concurrency=concurrency,
            markdown=markdown, html=html,
        )  # fmt: skip
    if as_json:
        print_json(result.to_dict())
    else:
        say(result.report().text())
        say(f"\n{closing(result.exit_status)}")
    raise typer.Exit(result.exit_status)
