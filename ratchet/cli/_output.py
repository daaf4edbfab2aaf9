"""What commands print. Text from users, models and tools is never markup or terminal codes, or a key."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from ratchet.api.terminal import note as note
from ratchet.keys import environment_keys, hide_keys
from ratchet.reporting.screen import Block, Grid, Heading
from ratchet.text import printable

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def say(text: str = "") -> None:
    print(printable(hide_keys(text)))


def _wrapped(text: str, indent: int = 0) -> None:
    width = min(120, shutil.get_terminal_size((120, 24)).columns)
    margin = " " * indent
    hanging = margin + "  "
    say(textwrap.fill(text, width, initial_indent=margin, subsequent_indent=hanging, break_on_hyphens=False))


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Heading):
            say()
            _wrapped(block.text)
        elif isinstance(block, Grid):
            table(*block)
        elif block.wrap:
            _wrapped(block.text, block.indent)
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
