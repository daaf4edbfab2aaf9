"""A unified diff as HTML."""

import re

from ratchet.reporting.markup import Html, tag

_FILE_HEADER = re.compile(
    r"^(?:(?:diff --git|(?:new|deleted) file|index) .*\n)*--- (?:a/)?(.*)\n\+\+\+ (?:b/)?(.*)\n(?=@@)",
    re.MULTILINE,
)
_LINE_STYLES = {"+": ".changed.good", "-": ".changed.bad", "@": ".muted", "\\": ".muted"}


def files_in(diff: str) -> list[tuple[str, str]]:
    """Each file's name, which says if it is new or deleted, and its hunks."""
    parts = _FILE_HEADER.split(diff.replace("\r\n", "\n"))
    return [
        (f"{old} (deleted)" if new == "/dev/null" else f"{new} (new)" if old == "/dev/null" else new, hunks)
        for old, new, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
    ]


def diff_html(diff: str) -> Html:
    lines = []
    for name, hunks in files_in(diff) or [("", diff)]:
        lines.append(tag(".file", name))
        lines += [tag(_LINE_STYLES.get(line[:1], ""), line) for line in hunks.rstrip("\n").split("\n")]
    return tag("pre.diff", lines)
