"""What a suite holds, and which cases were added to it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ratchet.cases import Case
from ratchet.evalsets.inventory import Inventory
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic.case_files import Added
from ratchet.text import listed, plural, shorten

CASE_COLUMNS = ("id", "split", "tags", "scorers", "input")


def case_rows(suite: Suite, cases: Sequence[Case]) -> Iterator[tuple[str, ...]]:
    for case in cases:
        yield (
            case.id,
            case.split,
            ", ".join(case.tags),
            ", ".join(suite.scorers(case)),
            shorten(case.text, 70),
        )


def inventory_lines(found: Inventory) -> Iterator[str]:
    splits = ", ".join(f"{count:,} {split}" for split, count in found.splits.items())
    yield f"{plural(found.cases, 'case')}: {splits}."
    if alike := found.near_duplicates:
        copies = f"{sum(map(len, alike)):,} cases are near-duplicates"
        yield f"{copies}, and count as {len(alike):,} in a comparison. --json lists them."
    if found.scorers:
        yield f"Scored by: {', '.join(f'{name} ({count:,})' for name, count in found.scorers.items())}."
    if found.unscored:
        fix = "Add `expected`, `expected_calls` or a scorer."
        yield f"{plural(found.unscored, 'case')} would be unscored. {fix}"


def added_lines(result: Added) -> Iterator[str]:
    if splits := ", ".join(f"{count:,} {split}" for split, count in result.splits.items() if count):
        yield f"Added {plural(len(result.added), 'case')} to {result.file}: {splits}."
    else:
        yield "Added no case."
    for reason, count in Counter(result.skipped.values()).items():
        yield f"Left out {count:,}: {reason}."
    yield from result.notes
    for reason in dict.fromkeys(result.doubts.values()):
        ids = [case for case, why in result.doubts.items() if why == reason]
        yield f"Check {listed(ids, 3)}: {reason.removesuffix('.')}."
    if result.unscored:
        yield (
            f"Nothing scores {plural(len(result.unscored), 'case')} yet ({listed(result.unscored, 3)}). "
            "Give the suite `scorers`, or give them `expected` or `expected_calls`."
        )
