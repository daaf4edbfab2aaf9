"""One self-contained HTML file. It has no script, and its policy forbids loading anything."""

import re
import time
from importlib.resources import files
from pathlib import Path

from ratchet.files import write
from ratchet.keys import hide_keys
from ratchet.personal import Disguise
from ratchet.reporting.amounts import moment
from ratchet.reporting.markup import Content, Html, tag
from ratchet.results import PathLike

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_STYLES = ("parts.css", "report.css")


def page(title: str, *content: Content) -> str:
    style = Html("".join((files("ratchet.reporting") / name).read_text("utf-8") for name in _STYLES))
    head = tag("head", _HEAD, tag("title", f"Ratchet: {title}"), tag("style", style))
    footer = tag("footer.muted", f"Made by Ratchet, {moment(time.time())}.")
    return (
        f"<!doctype html>\n{tag('html', head, tag('body', tag('h1', title), content, footer), lang='en')}\n"
    )


def save(path: PathLike, made: str) -> None:
    """The file is for passing on, so it holds no key, and no one's address or number."""
    shown = re.split("<[^>]*>", made)
    write(Path(path), Disguise(shown)(hide_keys(made)).encode())
