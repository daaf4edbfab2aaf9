"""A classifier's results by expected label, with what it answered instead."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from ratchet.analyzer.labels import recurring_labels
from ratchet.analyzer.report import Report
from ratchet.analyzer.scope import Scope, Selection, rows
from ratchet.facts.answer import label_text
from ratchet.recorder.store.store import Store
from ratchet.text import shorten

_LONGEST_ANSWER = 60


@dataclass
class LabelResults:
    """The ids of the episodes that expected one label."""

    label: str
    episodes: list[str] = field(default_factory=list)
    passed: int = 0
    instead: dict[str, list[str]] = field(default_factory=dict)  # the failed ones, by what they answered
    labels: frozenset[str] = frozenset()  # every label, to tell the answers that are none

    @property
    def failed(self) -> int:
        return sum(map(len, self.instead.values()))


def results_by_label(store: Store, scope: Scope, report: Report) -> list[LabelResults]:
    """The most failures first. It is empty unless the expected answers are labels. `report` is of `scope`."""
    with Selection(store, scope).open() as connection:
        labels = recurring_labels(connection)
        select = """SELECT expected, list((scope.id, outcome, left(output, 200)) ORDER BY ep)
            FROM scope JOIN data.episodes USING (ep) WHERE expected IS NOT NULL GROUP BY expected"""
        found = rows(connection, select) if labels else []
    given = {
        one.episode: pattern.variant
        for pattern in report.patterns
        if pattern.kind == "confused_label" and pattern.argument
        for one in report.episodes_with(pattern.id)
    }
    results = {label: LabelResults(label, labels=frozenset(labels.values())) for label in labels.values()}
    instead: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for expected, episodes in found:
        if label := labels.get(label_text(msgspec.json.decode(expected))):
            for name, outcome, answer in episodes:
                results[label].episodes.append(name)
                results[label].passed += outcome == "passed"
                if outcome == "failed":
                    said = given.get(name) or shorten(answer or "", _LONGEST_ANSWER) or "(no answer)"
                    instead[label][said].append(name)
    for label, answers in instead.items():
        results[label].instead = dict(sorted(answers.items(), key=lambda item: (-len(item[1]), item[0])))
    return sorted(results.values(), key=lambda one: (-one.failed, one.label))
