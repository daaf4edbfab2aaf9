"""The result of `ratchet topics`, for a terminal."""

from collections.abc import Iterator

from ratchet.analyzer.topics import Topics
from ratchet.reporting.amounts import rate
from ratchet.reporting.screen import Block, Grid, Paragraph
from ratchet.text import plural, shorten


def topics_blocks(name: str, found: Topics) -> Iterator[Block]:
    topics = found.topics
    yield Paragraph(
        f"Run {name}: {plural(len(topics), 'topic')} in {plural(len(found.assignments), 'episode')}."
    )
    columns = {"topic": [topic.title for topic in topics], "episodes": [f"{t.episodes:,}" for t in topics]}
    if any(topic.failed or topic.passed for topic in topics):
        columns["failed"] = [f"{topic.failed:,} of {topic.failed + topic.passed:,}" for topic in topics]
        columns["failure rate (95% interval)"] = [
            rate(topic.failure_rate, topic.interval) + (" *" if topic.significant else "") for topic in topics
        ]
    columns["typical request"] = [shorten(topic.example, 60) for topic in topics]
    if topics:
        yield Paragraph()
        yield Grid.of(columns)
    if any(topic.significant for topic in topics):
        yield Paragraph("* Fails more often than the other topics, beyond chance (5% false-discovery rate).")
    for text in found.notes:
        yield Paragraph(f"Note: {text}")
