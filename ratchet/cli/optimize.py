import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli._options import (
    BudgetOption,
    ConcurrencyOption,
    DetectorOption,
    JsonFlag,
    LoggedModelOption,
    MaxCostOption,
    SuiteArgument,
    WornFlag,
)
from ratchet.cli._output import print_json, say
from ratchet.text import plural

if TYPE_CHECKING:
    from ratchet.api.optimize import OptimizeResult


def command(
    suite: SuiteArgument = None,
    budget: BudgetOption = None,
    max_cost: MaxCostOption = None,
    seed: Annotated[
        int, typer.Option(help="Orders the cases and picks the examples. Splits never depend on it.")
    ] = 0,
    from_run: Annotated[
        str | None,
        typer.Option("--from", metavar="RUN", help="Also learn from this run's failures and feedback."),
    ] = None,
    whole_suite: Annotated[
        bool | None,
        typer.Option(
            help="With --from: learn only from the run, and test on every case. Default: with few cases."
        ),
    ] = None,
    use_worn_holdout: WornFlag = False,
    concurrency: ConcurrencyOption = None,
    executor: Annotated[str, typer.Option(help="local, ray, or ray:N for N workers.")] = "local",
    backtest: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Use only this run's logs and their audit: no cases, no tool run."),
    ] = None,
    detector: DetectorOption = None,
    tools: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --backtest: tool schemas, if the log has none.")
    ] = None,
    analyst: Annotated[
        str | None, typer.Option(help="With --backtest: the model that writes edits and scores decisions.")
    ] = None,
    logged_model: LoggedModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search for a patch and test it on held-out cases.

    It changes none of your files. After an interruption, the same command goes on where it stopped.
    """
    from ratchet.api.optimize import optimize

    with redirect_stdout(sys.stderr):  # the project's own code may print
        outcome = optimize(
            suite, budget=budget, max_cost=max_cost, seed=seed, from_run=from_run, whole_suite=whole_suite,
            use_worn_holdout=use_worn_holdout, concurrency=concurrency, executor=executor, backtest=backtest,
            detectors=detector or (), tools=tools, analyst=analyst, logged_model=logged_model,
        )  # fmt: skip
    show(outcome, as_json)
    raise typer.Exit(outcome.exit_status)


def show(outcome: "OptimizeResult", as_json: bool) -> None:
    from ratchet.reporting import amounts
    from ratchet.reporting.verdict_wording import of_proposal

    if as_json:
        print_json(outcome.to_dict())
        return
    for reason, count in outcome.refused.items():
        say(f"Refused {'an edit' if count == 1 else f'{count:,} edits, each'} because {reason}.")
    if outcome.candidates:
        say(f"Raced {plural(outcome.candidates, 'candidate')}. {outcome.ended}")
    say(f"Spent {amounts.spent(outcome.episodes, outcome.cost)}.\n")
    if not outcome.proposals:
        say(outcome.message)
    for proposal in outcome.proposals:
        say(of_proposal(proposal).text())
        say(f"\nSee the diff:  ratchet proposals show {proposal.id}")
        say(
            f"Accept it:     ratchet proposals accept {proposal.id}"
            if proposal.passed
            else "Found nothing to accept."
        )
