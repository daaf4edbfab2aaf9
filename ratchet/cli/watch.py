"""`ratchet watch`."""

from typing import Annotated

from typer import Argument, Exit, Option

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import print_json, say
from ratchet.text import plural


def command(
    run: Annotated[str, Argument(help="A run's id or name.")],
    baseline: Annotated[
        str | None, Option(metavar="RUN", help="Compare with this run, and not with the window before.")
    ] = None,
    window: Annotated[
        str | None, Option(metavar="AGE", help="Such as 12h or 1d. Default: 7d, or with --baseline all.")
    ] = None,
    webhook: Annotated[str | None, Option(metavar="URL", help="Post each alert here, once.")] = None,
    propose: Annotated[
        bool, Option("--propose", help="Backtest a patch for a new or growing pattern. It is not applied.")
    ] = False,
    max_cost: Annotated[
        float | None, Option(metavar="COST", help="The most to spend in one look. Default: 10 on reading.")
    ] = None,
    dismiss: Annotated[
        bool, Option("--dismiss", help="End the open alerts: this is the new normal.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Alert on what got worse in a run's traffic, and say whether accepted patches held."""
    from ratchet.api.watch import watch
    from ratchet.reporting.watch import alert_sentence, follow_up_sentence

    found = watch(
        run,
        baseline=baseline,
        window=window,
        webhook=webhook,
        propose=propose,
        max_cost=max_cost,
        dismiss=dismiss,
    )
    if as_json:
        print_json(found.to_dict())
    else:
        if found.baseline_conversations:
            compared = (
                f"{plural(found.conversations, 'conversation')}, against {found.baseline_conversations:,}"
            )
            say(f"{compared} before: {plural(len(found.alerts), 'alert') if found.alerts else 'no alert'}.")
        for line in (*map(alert_sentence, found.alerts), *map(follow_up_sentence, found.follow_ups)):
            say(f"- {line}")
    raise Exit(found.exit_status)
