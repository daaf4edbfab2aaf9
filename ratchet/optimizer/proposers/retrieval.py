"""A pool of training examples, of which the closest few are shown before each request."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ratchet.errors import RatchetError
from ratchet.llm.models import LOCAL
from ratchet.llm.similarity import index_of
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposers import lessons
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.proposers.labels import Labels
from ratchet.spec import Example, Retrieval

POOL_FILE = "prompts/examples.jsonl"
_EMBEDDINGS = "local:Xenova/all-MiniLM-L6-v2"
_FEWEST, _MOST = 16, 1000  # examples in a pool; fewer can all be shown every time
_COUNT, _TRAJECTORY_COUNT = 4, 2
_PROBES = 200  # examples on which ways of retrieving are compared


async def propose(evidence: Evidence) -> list[list[Edit]]:
    """The likeliest settings; then twice as many examples, the other form, and the other way to compare."""
    if not evidence.failures:
        return []
    current, labels = evidence.spec.retrieval, Labels(evidence)
    responses, whole = lessons.first_responses(evidence), _pool(lessons.trajectories(evidence))
    plans = [] if current and current.form == "turns" else lessons.plans(evidence)
    if plans and (pool := _pool([*responses, *plans])):
        forms, count = ["text"], _COUNT
    elif whole:
        pool, forms, count = whole, ["turns"], _TRAJECTORY_COUNT
    elif pool := _pool(responses):
        # A small model picks a label better from a list, and fills in arguments better after example turns.
        as_text = all(map(labels.is_only_labels, pool))
        forms, count = ["text", "turns"] if as_text else ["turns", "text"], _COUNT
    else:
        return []
    if current:
        shown = {example.input for example in evidence.spec.pool}
        pool = [example for example in pool if example.input not in shown]
        options = [current, current.model_copy(update={"count": min(12, 2 * current.count)})]
    else:
        best, *others = await asyncio.to_thread(_models, pool, labels, count)
        first = Retrieval.model_validate({"file": POOL_FILE, "count": count, "model": best, "form": forms[0]})
        changes: list[dict[str, Any]] = [{}, {"count": 2 * count}]
        changes += [{"form": other} for other in forms[1:]] + [{"model": other} for other in others]
        options = [first.model_copy(update=change) for change in changes]
    added = [example.model_dump(mode="json", exclude_defaults=True) for example in pool]
    values = (option.model_dump() | {"examples": added} for option in options if added or option != current)
    return [
        [Edit("retrieve", value, proposer="retrieval", pattern=evidence.pattern_for())] for value in values
    ]


def _pool(found: Sequence[lessons.Lesson]) -> list[Example]:
    """Training cases only, one from each set of duplicates. Those with tools of their own fit no other."""
    by_unit = {lesson.case.unit: lesson.example for lesson in found if lesson.case and not lesson.case.tools}
    pool = [by_unit[unit] for unit in sorted(by_unit)[:_MOST]]
    return pool if len(pool) >= _FEWEST else []


def _models(pool: Sequence[Example], labels: Labels, count: int) -> list[str | None]:
    """Embeddings, if they can be had, and wording: first the one whose neighbours are more alike in response.

    That is measured on the pool itself, and costs no episode.
    """
    texts = tuple(example.input for example in pool)
    responses = [
        {*labels.shown_by(example).values(), *((c.name, name) for c in example.calls for name in c.arguments)}
        or {example.output or ""}
        for example in pool
    ]

    def agreement(model: str | None) -> float:
        index = index_of(texts, model and model.removeprefix(LOCAL))
        return sum(
            len(response & responses[row]) / (len(response | responses[row]) or 1)
            for text, response in zip(texts[:_PROBES], responses, strict=False)
            for row in index.nearest(text, count)
        )

    try:
        return sorted([None, _EMBEDDINGS], key=agreement, reverse=True)
    except RatchetError:  # the extra is not installed, or the model cannot be fetched
        return [None]
