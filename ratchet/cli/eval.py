import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ratchet.cli._options import HtmlOption, JsonFlag
from ratchet.cli._output import note, print_json, say, table

if TYPE_CHECKING:
    from ratchet.api.evaluate import EvalResult

INTERRUPTED = 130


def command(
    suite: Annotated[
        str | None, Argument(help="A suite in ratchet.yaml; not needed if there is one.")
    ] = None,
    name: Annotated[str | None, Option(help="A name for the run.")] = None,
    model: Annotated[
        list[str] | None, Option(help="Instead of agent.model. Repeat it to compare models.")
    ] = None,
    tag: Annotated[list[str] | None, Option(help="Only cases with this tag. Repeatable.")] = None,
    split: Annotated[str | None, Option(help="Only train, validation or holdout.")] = None,
    ids: Annotated[list[str] | None, Option("--id", help="Only this case. Repeatable.")] = None,
    repeats: Annotated[int | None, Option(min=1, max=1000, help="Episodes for each case.")] = None,
    concurrency: Annotated[int | None, Option(min=1, max=1024, help="Episodes at a time.")] = None,
    fail_under: Annotated[float | None, Option(help="Exit 1 if the pass rate is lower; 0 to 1.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="RUN_OR_FILE", help="Exit 1 on a confirmed regression from this.")
    ] = None,
    save_baseline: Annotated[
        Path | None, Option(help="Write a baseline file, if the exit status is 0.")
    ] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML to this file.")] = None,
    markdown: Annotated[Path | None, Option(help="Write a Markdown summary to this file.")] = None,
    csv: Annotated[Path | None, Option(help="Write one row for each episode to this file.")] = None,
    html: HtmlOption = None,
    max_cost: Annotated[float | None, Option(help="Stop when this much is spent.")] = None,
    resume: Annotated[
        str | None, Option(metavar="RUN", help="Run only the missing and errored episodes of this run.")
    ] = None,
    cache: Annotated[Path | None, Option(help="Reuse and record model responses in this folder.")] = None,
    replay: Annotated[bool, Option("--replay", help="Use only --cache; never call a model.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N; join them with merge.")] = None,
    executor: Annotated[str, Option(help="local, ray, or ray:N for N workers.")] = "local",
    as_json: JsonFlag = False,
) -> None:
    """Run a suite and score it.

    Exit status: 0 fine, 1 a gate failed, 2 bad usage or input, 3 could not be judged.
    """
    from ratchet.api.evaluate import Interrupted, evaluate

    options: dict[str, Any] = dict(  # noqa: C408
        name=name, tags=tag or (), split=split, ids=ids or (), repeats=repeats, shard=shard, resume=resume,
        concurrency=concurrency, executor=executor, max_cost=max_cost, cache=cache, replay=replay,
        fail_under=fail_under, baseline=baseline, save_baseline=save_baseline,
        junit=junit, markdown=markdown, csv=csv, html=html,
    )  # fmt: skip
    try:
        if model and len(model) > 1:
            raise typer.Exit(_compare_models(model, suite, options, as_json))
        with redirect_stdout(sys.stderr):  # the project's own code may print
            result = evaluate(suite, model=model[0] if model else None, **options)
    except Interrupted as stop:
        show(stop.result, as_json)
        raise typer.Exit(INTERRUPTED) from None
    show(result, as_json)
    raise typer.Exit(result.exit_status)


def _compare_models(models: list[str], suite: str | None, options: dict[str, Any], as_json: bool) -> int:
    from ratchet.api.compare_models import compare_models

    with redirect_stdout(sys.stderr):
        found = compare_models(models, suite, **options)
        for run in found.runs:
            show(run)
    if as_json:
        print_json(found.to_dict())
    else:
        table(*found.table())
        for line in found.notes():
            say(line)
    return found.exit_status


def show(result: "EvalResult", as_json: bool = False) -> None:
    from ratchet.reporting.eval_wording import eval_lines

    for text, is_problem in eval_lines(result):
        (note if as_json or is_problem else say)(text)
    if as_json:
        print_json(result.to_dict())
