"""A unified diff as HTML, with a title for each file that says what became of it."""

import re
from dataclasses import dataclass, field

from ratchet.reporting.markup import Html, tag

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_GIT_HEADER = re.compile(r'diff --git "?a/.*?"? "?b/(.*?)"?$')
_FATES = {"new file": "new", "deleted file": "deleted", "--- /dev/null": "new", "+++ /dev/null": "deleted"}
_DETAILS = ("index ", "similarity index", "rename to", "old mode", *_FATES)  # that a reader can do without
_LINE_STYLES = {"+": ".changed.good", "-": ".changed.bad", "@": ".muted", "\\": ".muted"}


@dataclass
class ChangedFile:
    name: str = ""
    fate: str = ""
    lines: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.name} ({self.fate})" if self.fate else self.name


def files_in(diff: str) -> list[ChangedFile]:
    """Text that is no diff is kept, under no name."""
    files = [ChangedFile()]
    old = new = 0  # lines left in the hunk, where even one that starts with --- is no header
    for line in diff.replace("\r\n", "\n").removesuffix("\n").split("\n"):
        if git := _GIT_HEADER.match(line):
            files.append(ChangedFile(git[1]))
            old = new = 0
        elif old > 0 or new > 0:
            old, new = old - (line[:1] not in ("+", "\\")), new - (line[:1] not in ("-", "\\"))
            files[-1].lines.append(line)
        elif hunk := _HUNK.match(line):
            old, new = (int(count or 1) for count in hunk.groups())
            files[-1].lines.append(line)
        else:
            if line.startswith("--- ") and files[-1].lines:
                files.append(ChangedFile())
            _read_header(files[-1], line)
    return [file for file in files if file.name or any(file.lines)]


def _read_header(file: ChangedFile, line: str) -> None:
    file.fate = next((fate for start, fate in _FATES.items() if line.startswith(start)), file.fate)
    if line.startswith("rename from "):
        file.fate = line.replace("rename", "renamed", 1)
    elif line.startswith(_DETAILS):
        pass
    elif line.startswith(("--- ", "+++ ")):
        file.name = re.sub(r"^[ab]/", "", line[4:].partition("\t")[0].strip('"'))
    else:
        file.lines.append(line)


def diff_html(diff: str) -> Html:
    return tag(
        "pre.diff",
        (
            (
                file.title and tag(".file", file.title),
                (tag(_LINE_STYLES.get(line[:1], ""), line) for line in file.lines),
            )
            for file in files_in(diff)
        ),
    )
