"""Expected against actual calls, argument by argument."""

import difflib
import json
from collections.abc import Collection
from typing import Any, NamedTuple

from ratchet.dashboard.transcript import Transcript
from ratchet.matching import diff_arguments, diff_calls, is_choice, is_optional
from ratchet.records import CallResult, Episode, ExpectedCall
from ratchet.reporting.markup import Content, Html, Tone, badge, details, joined, link, muted, table, tag
from ratchet.reporting.steps import arguments_text, as_text
from ratchet.text import plural, shorten

_MOST = 20  # differences
_MOST_CHARACTERS = 3000  # of one value


class Difference(NamedTuple):
    tool: str
    actual: CallResult | None
    expected: ExpectedCall | None
    failed: bool = False  # the call did


def differences(episode: Episode) -> list[Difference]:
    """A call that failed did nothing, so it counts only as the closest try at a call that is missing."""
    expected = list(episode.expected_calls or ())
    calls = episode.calls()
    failed = [c for c in calls if c.result is not None and episode.steps[c.result].error]
    made = [c for c in calls if c.result is None or not episode.steps[c.result].error]
    found = []
    for diff in diff_calls([c.call for c in made], expected):
        wanted = None if diff.expected is None else expected[diff.expected]
        if diff.actual is not None:
            found.append(Difference(diff.tool, made[diff.actual], wanted))
        elif wanted:
            tries = [c for c in failed if c.call.name == wanted.name]
            closest = min(tries, key=lambda c: len(diff_arguments(c.call, wanted)), default=None)
            found.append(Difference(diff.tool, closest, wanted, failed=bool(tries)))
    return found


def expected_against_actual(
    episode: Episode, transcript: Transcript, read_only: Collection[str], blamed: list[str]
) -> Content:
    """Differences in the `blamed` tools come first. Other read-only ones are folded: passes have them too."""
    found = differences(episode)
    if not found:
        return tag(
            "p.muted", f"The calls match the {plural(len(episode.expected_calls or ()), 'expected call')}."
        )
    found.sort(key=lambda d: blamed.index(d.tool) if d.tool in blamed else len(blamed))
    main = [d for d in found if d.tool in blamed or d.tool not in read_only]
    if not main and len(found) <= 2:
        main = found
    rest = [d for d in found if d not in main]

    def listed(some: list[Difference]) -> Content:
        more = len(some) > _MOST and tag("p.muted", f"And {len(some) - _MOST:,} more.")
        return [_difference(difference, transcript) for difference in some[:_MOST]], more

    return tag(
        ".differences",
        listed(main[:2]),
        len(main) > 2 and details(f"{plural(len(main) - 2, 'more difference')}", listed(main[2:])),
        bool(rest) and details(f"{plural(len(rest), 'difference')} in read-only calls", listed(rest)),
    )


def _difference(difference: Difference, transcript: Transcript) -> Html:
    tool, actual, expected, failed = difference
    what = "not called" if not actual else "not expected" if not expected else "wrong arguments"
    title = tag(
        "p",
        joined(
            [
                tag("b", tag("code", shorten(tool, 100))),
                badge("the call failed" if failed else what, "bad"),
                actual and link(transcript.address(actual.step), transcript.label(actual.step)),
            ],
            " ",
        ),
    )
    wanted = (expected.arguments if expected else None) or {}
    given = (actual.call.arguments if actual else None) or {}
    if not (actual and expected):
        text = _line(_choices(wanted) if expected else given or (actual and actual.call.raw) or {})
        return tag("", title, tag("pre.muted", shorten(text, 600)) if wanted or actual else None)
    if actual.call.arguments is None:
        wanted, given = {"(arguments)": wanted}, {"(arguments)": arguments_text(actual.call)}
    wrong = {diff.name for diff in diff_arguments(actual.call, expected)} | {"(arguments)"}
    rows: list[list[Content]] = []
    matching: list[list[Content]] = []
    for name in list({**wanted, **given})[:100]:
        texts = [
            as_text(_choices(side[name]), sort=True) if name in side else None for side in (wanted, given)
        ]
        if name in wrong:
            rows.append([tag("b", shorten(name, 100)), *_marked(*texts)])
        else:
            matching.append(
                [muted(shorten(name, 100)), *(tag("pre.muted", shorten(t or "", 60)) for t in texts)]
            )
    header = ["Argument", "Expected", "Actual"]
    if len(matching) <= 3:
        return tag("", title, table(header, rows + matching))
    folded = details(f"{len(matching)} arguments match", table(header, matching))
    return tag("", title, bool(rows) and table(header, rows), folded)


def _line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _choices(value: Any) -> Any:
    """An expected value with `$any` in words."""
    if isinstance(value, list):
        return [_choices(item) for item in value]
    if not isinstance(value, dict):
        return value
    if is_choice(value):
        options = _choices(value["$any"])
        if is_optional(value):
            return {"left out, or one of": options}
        return options[0] if len(options) == 1 else {"one of": options}
    return {name: _choices(item) for name, item in value.items()}


def _marked(expected: str | None, actual: str | None) -> tuple[Html, Html]:
    """Both values, with the lines that differ marked."""
    sides = [(text or "")[:_MOST_CHARACTERS].splitlines() for text in (expected, actual)]
    blocks = difflib.SequenceMatcher(None, sides[0], sides[1], autojunk=False).get_matching_blocks()

    def side(number: int, text: str | None, tone: Tone) -> Html:
        if text is None:
            return muted("left out")
        same = {block[number] + n for block in blocks for n in range(block.size)}
        lines = (tag("" if n in same else f".changed.{tone}", line) for n, line in enumerate(sides[number]))
        return tag("pre", lines, "…" * (len(text) > _MOST_CHARACTERS))

    return side(0, expected, "good"), side(1, actual, "bad")
