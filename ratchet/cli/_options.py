"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

JsonFlag = Annotated[bool, Option("--json", help="Print one JSON document; progress goes to stderr.")]
HtmlOption = Annotated[
    Path | None, Option(metavar="FILE", help="Write a report with plots and traces, as one HTML file.")
]
MarkdownOption = Annotated[Path | None, Option(metavar="FILE", help="Write a report for a pull request.")]
RunArgument = Annotated[str | None, Argument(help="A run's id or name. Default: the latest.")]
SuiteArgument = Annotated[str | None, Argument(help="Needed only if there are several suites.")]
LabelsOption = Annotated[
    Path | None, Option(exists=True, help="A file with `episode` and `label`. Default: the stored labels.")
]
MarginOption = Annotated[
    float | None, Option(help="Pass if it is cheaper and loses less than this; 0.05 is five points.")
]
BudgetOption = Annotated[int | None, Option(min=1, metavar="EPISODES", help="The most episodes to run.")]
MaxCostOption = Annotated[float | None, Option(min=1e-9, help="The most money to spend.")]
WornFlag = Annotated[
    bool, Option("--use-worn-holdout", help="Test on cases that have had five looks. It is recorded.")
]
ConcurrencyOption = Annotated[int | None, Option(min=1, help="Episodes at once.")]
DetectorOption = Annotated[
    list[str] | None,
    Option(metavar="FILE.py:NAME", help="Score decisions with this function, and no model. Repeatable."),
]
LoggedModelOption = Annotated[
    str | None, Option(help="The model of the control arm, if the log names none or one that is gone.")
]
PortOption = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
HostOption = Annotated[str, Option(help="Any but loopback needs RATCHET_TOKEN.")]
