"""Wrong answers of a classifier, by the pair of labels that it confused."""

import re
from collections.abc import Iterator
from functools import cache

import msgspec

from ratchet.analyzer.detectors.base import Computed
from ratchet.analyzer.scope import rows
from ratchet.facts.answer import LONGEST_LABEL, find_words, label_text
from ratchet.numerals import only_number
from ratchet.recorder.store.store import StoreConnection

_MOST_LABELS = 1000
_MOST_NUMBERS = 10  # more are amounts, and not ratings
_CHOICE = re.compile(r"Chose (?!no single)(.+?), not ")  # the `choice` scorer's reason


def confusions(connection: StoreConnection) -> Iterator[Computed]:
    wrong = rows(
        connection,
        """SELECT ep, argument, key, detail, reason FROM seen LEFT JOIN (
            SELECT ep, min(reason) AS reason FROM failed_scores WHERE name = 'choice' GROUP BY ep
        ) USING (ep) JOIN scope USING (ep) WHERE kind = 'label' AND (answer_failed OR outcome = 'failed')""",
    )
    labels = recurring_labels(connection) if wrong else {}

    @cache
    def named(answer: str) -> list[str]:
        """The labels in an answer, less those that are only part of a longer one."""
        found = [answer] if answer in labels else [label for label in labels if find_words(answer, label)]
        return [label for label in found if not any(label in other for other in found if other != label)]

    for ep, expected, answer, detail, reason in wrong:
        if expected not in labels:
            continue
        chosen = _CHOICE.match(reason or "")
        given = (chosen and named(label_text(chosen[1]))) or named(answer)
        if len(given) == 1 and given != [expected]:
            pair = labels[expected], labels.get(given[0], given[0])
            yield Computed("pair", ep, argument=pair[0], variant=pair[1], detail=detail)
        elif not given and len(answer.split()) <= 3:
            yield Computed("unknown_label", ep, detail=detail)


def recurring_labels(connection: StoreConnection) -> dict[str, str]:
    """Each label as it is compared and as it is spelt. Expected answers are labels if they mostly recur.

    Option letters are left out: B in one question has nothing in common with B in the next.
    """
    counts = rows(
        connection,
        f"""SELECT expected, count(DISTINCT unit) FROM data.episodes JOIN scope USING (ep)
        WHERE length(expected) <= {LONGEST_LABEL + 2}
            AND expected[1] NOT IN ('[', '{{') AND expected[2] <> '{{'
        GROUP BY expected ORDER BY expected LIMIT {_MOST_LABELS + 1}""",
    )
    recurring = sum(cases for _, cases in counts if cases > 1)
    if len(counts) > _MOST_LABELS or recurring * 2 <= sum(cases for _, cases in counts):
        return {}
    values = [msgspec.json.decode(text) for text, _ in counts]
    labels = {label_text(value): value if isinstance(value, str) else label_text(value) for value in values}
    numbers = [label for label in labels if only_number(label, alone=True)]
    if len(labels) < 2 or len(numbers) > _MOST_NUMBERS:
        return {}
    return {label: spelt for label, spelt in labels.items() if len(label) > 1 or label not in "abcdefghij"}
