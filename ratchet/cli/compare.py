from typing import Annotated, Literal

import typer

from ratchet.cli._options import HtmlOption, JsonFlag
from ratchet.cli._output import print_json, say


def command(
    base: Annotated[str, typer.Argument(help="The run to compare against: an id or a name.")],
    new: Annotated[str, typer.Argument(help="The run to judge.")],
    margin: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="A loss this small counts as equivalent; 0.05 is five points."),
    ] = None,
    metric: Annotated[Literal["pass", "score"], typer.Option(help="Pass rates, or mean scores.")] = "pass",
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Test whether one run beats another on the cases they share.

    Exits with 1 if the new run is worse, and with 3 if that cannot be judged.
    """
    from ratchet.api.compare import compare
    from ratchet.reporting.comparison import of_comparison

    found = compare(base, new, margin=margin, metric=metric, html=html)
    if as_json:
        print_json(found.to_dict())
    else:
        say(of_comparison(found, base, new).text())
    raise typer.Exit(found.exit_status)
