"""What commands print. Text from users, models and tools is never markup or terminal codes, or a key."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from ratchet.api import terminal
from ratchet.api.terminal import note as note
from ratchet.keys import environment_keys, hide_keys
from ratchet.reporting.screen import Block, Grid, Heading
from ratchet.reporting.summary import summary_line as summary_line
from ratchet.text import printable

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document; progress goes to stderr.")]
HtmlOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a report with plots and traces, as one HTML file.")
]


def say(text: str = "") -> None:
    print(printable(hide_keys(text)))


def wrapped(text: str, indent: int = 0) -> None:
    width = min(120, shutil.get_terminal_size((120, 24)).columns)
    margin = " " * indent
    hanging = margin + "  "
    say(textwrap.fill(text, width, initial_indent=margin, subsequent_indent=hanging, break_on_hyphens=False))


def heading(text: str) -> None:
    say()
    wrapped(text)


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Heading):
            heading(block.text)
        elif isinstance(block, Grid):
            table(*block)
        elif block.wrap:
            wrapped(block.text, block.indent)
        else:
            say(" " * block.indent + block.text)


def print_json(document: Any) -> None:
    """Records, dataclasses and dates are converted; NaN becomes null."""
    import msgspec

    plain = json.dumps(msgspec.to_builtins(document, enc_hook=str, str_keys=True))
    keys = environment_keys()
    if any(json.dumps(key)[1:-1] in plain for key in keys):
        plain = _JSON_STRING.sub(lambda text: json.dumps(hide_keys(json.loads(text[0]), keys)), plain)
    print(json.dumps(json.loads(plain, parse_constant=lambda _: None), indent=2))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name in header:
        grid.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 160)
    with console.capture() as drawn:
        console.print(grid)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def percent(rate: float | None, interval: Sequence[float] | None = None) -> str:
    if rate is None:
        return "n/a"
    return f"{rate:.1%}" + (f" ({interval[0]:.1%} to {interval[1]:.1%})" if interval else "")


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """A bar on standard error; call what it yields for each item done. Users' prints go there too."""
    with redirect_stdout(sys.stderr), terminal.progress(label, total) as advance:
        yield advance
