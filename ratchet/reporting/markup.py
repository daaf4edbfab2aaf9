"""HTML built from parts. Any string that `tag` did not make is escaped, so trace text stays text."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from ratchet.text import printable

Tone = Literal["good", "bad", "warn", "info", "plain"]


class Html(str):
    """Markup that is safe to show. Adding to it or formatting it gives a plain `str`, which is escaped."""


Content: TypeAlias = "str | int | Iterable[Content] | None"

TONES: dict[str, Tone] = {
    **dict.fromkeys(("passed", "better", "equivalent", "accepted"), "good"),
    **dict.fromkeys(("failed", "worse"), "bad"),
    **dict.fromkeys(("errored", "invalid", "inconclusive"), "warn"),
    "open": "info",
}
OUTCOMES = {"passed": "passed", "failed": "failed", "errored": "errored", "unscored": "not judged"}

Tile = tuple[str, Content, Content]  # a label, a value and a line under it


def render(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if content is None or content is False:
        return ""
    if isinstance(content, int):
        return f"{content:,}"
    if isinstance(content, str):  # st.html would take the indentation off bare newlines
        return html.escape(printable(content.replace("\r\n", "\n"))).replace("\n", "&#10;")
    return "".join(map(render, content))


def tag(selector: str, *content: Content, **attributes: str | bool | None) -> Html:
    """`tag("td.number", 5, title="calls")`. The selector is always ours, never a user's text."""
    name, *classes = selector.split(".")
    name = name or "div"
    pairs = {"class": " ".join(classes).strip()} | attributes
    written = "".join(
        f" {key.replace('_', '-')}" + ("" if value is True else f'="{render(str(value))}"')
        for key, value in pairs.items()
        if value
    )
    return Html(f"<{name}{written}>{render(content)}</{name}>")


def muted(*content: Content) -> Html:
    return tag("span.muted", *content)


def joined(parts: Iterable[Content], separator: str = " · ") -> Html:
    return Html(render(separator).join(filter(None, map(render, parts))))


def ticked(text: str) -> Html:
    """Text in which `backticks` mark code."""
    return joined((tag("code", part) if i % 2 else part for i, part in enumerate(text.split("`"))), "")


def marked(text: str, words: re.Pattern[str] | None) -> Content:
    """Text with the matches of `words`, which has one group, highlighted."""
    parts = words.split(text) if words else [text]
    return [tag("mark", part) if i % 2 else part for i, part in enumerate(parts)]


def link(href: str, *content: Content) -> Html:
    return tag("a", *content, href=href)


def button(href: str, label: str, *, primary: bool = False) -> Html:
    return tag("a.button.primary" if primary else "a.button", label, href=href)


def badge(text: str, tone: Tone | None = None, title: str | None = None) -> Html:
    return tag(f"span.badge.{tone or TONES.get(text, 'plain')}", text, title=title)


def outcome_badge(outcome: str) -> Html:
    why = (
        "The provider or a scorer broke. That is no failure of the agent's." if outcome == "errored" else None
    )
    return badge(OUTCOMES[outcome], title=why)


def split_badge(split: str | None) -> Html | None:
    if split != "holdout":
        return None
    return badge(
        "held out", "info", "It is kept to test patches. A fix written from reading it weakens that test."
    )


def notice(tone: Tone, *content: Content) -> Html:
    return tag(f".notice.{tone}", *content, role="alert" if tone == "bad" else None)


def heading(title: Content, *beside: Content, level: int = 2) -> Html:
    return tag(".heading", tag(f"h{level}", title), tag(".beside", beside))


def details(summary: Content, *content: Content, opened: bool = False) -> Html:
    return tag("details", tag("summary", summary), *content, open=opened)


def empty(title: str, explanation: str, *commands: str) -> Html:
    shell = tag("pre.command", "\n".join(commands)) if commands else None
    return tag(".empty", tag("h2", title), tag("p", ticked(explanation)), shell)


def stats(*tiles: Tile | Literal[False] | None) -> Html:
    drawn = (tag(".stat", map(tag, (".label", ".value", ".muted"), tile)) for tile in tiles if tile)
    return tag(".stats", drawn)


def table(header: Sequence[str], rows: Iterable[Sequence[Content]], titles: Mapping[str, Html] = {}) -> Html:
    """A name that starts with > is a column of numbers, and one that starts with * takes the spare width.

    `titles` are drawn in place of some names.
    """
    columns = [({">": ".number", "*": ".wide"}.get(name[:1], ""), name.lstrip(">*")) for name in header]
    top = (tag(f"th{kind}", titles.get(key, name)) for key, (kind, name) in zip(header, columns, strict=True))

    def row(cells: Sequence[Content]) -> Html:
        pairs = zip(columns, cells, strict=True)
        return tag("tr", (tag(f"td{kind}", value, data_name=name) for (kind, name), value in pairs))

    return tag(".table", tag("table", tag("thead", tag("tr", top)), tag("tbody", map(row, rows))))


def facts(lines: Iterable[tuple[str, Content]]) -> Html:
    return tag("dl", ((tag("dt", label), tag("dd", value)) for label, value in lines))


def tabs(choices: Iterable[tuple[str, str, bool]]) -> Html:
    """Each choice is a label, an address, and whether it is the one shown."""
    return tag(
        ".tabs", (tag("a", label, href=href, aria_current=on and "true") for label, href, on in choices)
    )
