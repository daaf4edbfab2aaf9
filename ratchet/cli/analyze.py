"""`ratchet analyze`."""

from typing import Annotated

import typer

from ratchet.cli._output import JsonFlag, print_json, say, summary_line


def command(
    run: Annotated[str | None, typer.Argument(help="A run's id or name. Default: the latest.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say why a run's episodes failed and what to fix first."""
    from ratchet.analyzer.report import Scope, analyze
    from ratchet.config import Project
    from ratchet.recorder.store import Store

    project = Project.load(required=False)
    store = Store(project)
    chosen = store.run(run)
    report = analyze(store, Scope(runs=[chosen.id]), project.config)
    if as_json:
        print_json({"run_id": chosen.id} | report.to_dict())
        return
    say(summary_line(report.summary))
    for pattern in report.patterns[:10]:
        say(f"{pattern.primary:4} {pattern.title}")
