"""Failures by what users ask for, and by the label that a classifier should have given."""

from ratchet.api.groups import LabelResults, Topic, by_label, by_topic
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import count, rate_bar, share_bar
from ratchet.dashboard.filters import filter_bar, nothing_matches
from ratchet.dashboard.visit import Visit
from ratchet.reporting.markup import (
    Content,
    badge,
    details,
    empty,
    heading,
    joined,
    link,
    muted,
    notice,
    table,
    tag,
    ticked,
)
from ratchet.text import plural, shorten

_MOST_ANSWERS = 6  # for one expected label, before the rest are folded
_MOST_FOLDED = 200
_NO_REQUESTS = empty(
    "No requests to group",
    "Topics are made from each episode's first user message, and these episodes have none.",
    "ratchet import FILE    # logs with their messages",
)
_NO_LABELS = empty(
    "These episodes have no labels to confuse",
    "This page is for a classifier: cases whose `expected` is one of a few labels that recur, such as "
    "`billing` or `refund`. It lists what the agent answered in place of the right one.",
    '{"input": "I was charged twice", "expected": "billing"}',
)
_ADVICE = (
    "Two labels that are often swapped need a line in the prompt that tells them apart, which "
    "`ratchet optimize` can propose. Or the cases are wrong: review them first."
)


def topics(visit: Visit) -> Content:
    selected, bar = filter_bar(visit)
    visit.meanwhile((bar, tag("p.muted", "Grouping the requests…")))
    found = by_topic(selected)
    if not found.topics:
        return bar, _NO_REQUESTS if found.assignments else nothing_matches()
    summary, total, start = selected.report.summary, len(found.assignments), url.offset()
    judged = summary.passed + summary.failed > 0
    rated = summary.pass_rate is not None and not summary.sampled  # or the outcomes stand for no topic

    def cells(topic: Topic) -> dict[str, Content]:
        def among(outcome: str | None = None) -> str:
            return url.filtered("episodes", topic=topic.id, outcome=outcome)

        worse = rated and topic.significant and badge("fails more", "bad", "Than the others, beyond chance.")
        example = tag(".muted.small", shorten(topic.example, 140))
        outcomes = {
            ">Passed": count(topic.passed, among("passed")),
            ">Failed": count(topic.failed, among("failed")),
        }
        return {
            "*Topic, and a typical request": (link(among(), tag("b", topic.title)), " ", worse, example),
            "Episodes": share_bar(topic.episodes, total, "info", among()),
            **(outcomes if judged else {}),
            **(
                {"Failure rate, with its 95% interval": rate_bar(topic.failure_rate, topic.interval)}
                if rated
                else {}
            ),
            "": link(url.filtered("review", topic=topic.id), "Review"),
        }

    rows = [list(cells(topic).values()) for topic in found.topics[start : start + url.PAGE_SIZE]]
    title = f"{plural(len(found.topics), 'topic')} in {plural(total, 'episode')}"
    return (
        bar,
        heading(title, muted("The most failures first, then the largest" if judged else None), level=1),
        (notice("plain", ticked(note)) for note in found.notes),
        judged
        and not rated
        and notice("plain", "Too few episodes have an outcome, so topics have no failure rates."),
        table(list(cells(found.topics[0])), rows),
        controls.pager(len(found.topics), start),
    )


def answers(visit: Visit) -> Content:
    selected, bar = filter_bar(visit)
    labels, start = by_label(selected), url.offset()
    if not labels:
        return bar, _NO_LABELS if selected.report.summary.episodes else nothing_matches()

    def cells(label: LabelResults) -> list[Content]:
        def among(**parameters: str) -> str:
            return url.filtered("episodes", expected=label.label, **parameters)

        given = [
            (
                tag("code", answer) if answer in label.labels else (answer, muted(" (not a label)")),
                "\xa0",
                count(len(ids), among(answer=answer)),
            )
            for answer, ids in list(label.instead.items())[:_MOST_FOLDED]
        ]
        more = len(label.instead) - _MOST_ANSWERS
        return [
            tag("code", shorten(label.label, 50)),
            count(len(label.episodes), among()),
            count(label.passed, among(outcome="passed")),
            share_bar(label.failed, len(label.episodes), "bad", among(outcome="failed")),
            (
                joined(given[:_MOST_ANSWERS]),
                more > 0 and details(f"{more:,} more", joined(given[_MOST_ANSWERS:])),
            ),
        ]

    header = ["Expected", ">Episodes", ">Passed", "Failed", "*Answered instead"]
    return (
        bar,
        heading(
            f"{plural(sum(label.failed for label in labels), 'wrong answer')}, by the right label", level=1
        ),
        tag("p.muted", ticked(_ADVICE)),
        table(header, map(cells, labels[start : start + url.PAGE_SIZE])),
        controls.pager(len(labels), start),
    )
