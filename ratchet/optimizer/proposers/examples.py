"""Fixed examples from training cases, chosen to cover the tools, arguments, labels and patterns that fail."""

from collections import defaultdict
from collections.abc import Sequence

from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposers import lessons
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.proposers.labels import Labels
from ratchet.optimizer.proposers.lessons import Lesson
from ratchet.spec import Example

_COVERED = 0.15  # what a feature is still worth once an example shows it
_MOST = 24  # first responses in a patch
_MOST_TRAJECTORIES = 4

Feature = tuple[str, ...]


async def propose(evidence: Evidence) -> list[list[Edit]]:
    """First responses: enough to show every tool and label, then fewer."""
    found = lessons.first_responses(evidence)
    if evidence.prompt_name:  # whose examples are text
        found += lessons.plans(evidence)
    if not found or not evidence.failures:
        return []
    tools = {call.name for lesson in found for call in lesson.example.calls}
    labels = sum(map(len, Labels(evidence).requests.values()))
    few = min(8, max(4, len(tools)))
    return [
        _select(evidence, found, count) for count in (min(_MOST, max(labels, min(12, 2 * few))), few, few)
    ]


async def propose_trajectories(evidence: Evidence) -> list[list[Edit]]:
    """Whole episodes that passed, with their tools' results and their answers."""
    found = lessons.trajectories(evidence)
    if not found or not evidence.failures:
        return []
    return [_select(evidence, found, count, "trajectories") for count in (_MOST_TRAJECTORIES, 2)]


def _features(example: Example, labels: Labels) -> set[Feature]:
    tools: set[Feature] = {("tool", call.name) for call in example.calls}
    arguments = {("argument", call.name, name) for call in example.calls for name in call.arguments}
    shown = {("label", *slot, label) for slot, label in labels.shown_by(example).items() if slot.argument}
    return tools | arguments | shown or {("answer", (example.output or "")[:120])}


def _select(
    evidence: Evidence, found: Sequence[Lesson], count: int, proposer: str = "examples"
) -> list[Edit]:
    """Greedily, by how many cases (failed ones above all) share a feature that no example shows yet."""
    labels = Labels(evidence)
    worth: dict[Feature, float] = defaultdict(float)
    left = []
    for lesson in found:
        episode = lesson.episode.id if lesson.episode else ""
        failed, pattern = episode in evidence.pattern_of, evidence.pattern_of.get(episode)
        features = _features(lesson.example, labels) | ({("pattern", pattern)} if pattern else set())
        for feature in features:
            worth[feature] += (3 if failed else 1) * (1 if feature[0] in ("tool", "label") else 0.25)
        calls = lesson.example.calls
        pattern = pattern or evidence.pattern_for(calls[0].name if calls else None)
        edit = Edit("add_example", lesson.data, proposer=proposer, pattern=pattern)
        left.append((edit, features, evidence.random.uniform(0.8, 1) * (1.2 if failed else 1)))
    for example in evidence.spec.examples:
        for feature in _features(example, labels):
            worth[feature] *= _COVERED
    chosen: list[Edit] = []
    while left and len(chosen) < count:
        best = max(left, key=lambda item: item[2] * sum(sorted(worth[feature] for feature in item[1])))
        left.remove(best)
        chosen.append(best[0])
        for feature in best[1]:
            worth[feature] *= _COVERED
    return evidence.random.sample(chosen, len(chosen))
