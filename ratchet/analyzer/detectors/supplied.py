"""Findings that come from outside: the user's own detectors, and the audit's."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ratchet.analyzer.detectors.base import ACT, ANSWER, CATCH_ALL, PLACE, Computed, Detector
from ratchet.analyzer.scope import rows
from ratchet.errors import RatchetError
from ratchet.recorder.store.reading import read_episodes
from ratchet.recorder.store.store import StoreConnection
from ratchet.records import Episode
from ratchet.text import shorten
from ratchet.usercode import load_function, split

_BATCH = 2000

DETECTORS = (
    Detector(
        "custom",
        "trace",
        "{variant}",
        "Read the examples: your own detector found these.",
        f"SELECT {PLACE}, variant, detail, {ACT} AS strength FROM computed WHERE source = 'custom'",
    ),
    Detector(
        "model_labelled",
        "model",
        "Model-labelled: {variant}",
        "Read the cited steps, since a model chose them, and tell the agent what to do instead.",
        f"""SELECT {PLACE}, variant, detail, {ANSWER} AS strength FROM computed
        WHERE source = 'model' AND variant IS NOT NULL""",
    ),
    Detector(
        "model_labelled",
        "model",
        "Model-labelled: a fault that fits no pattern",
        "Read the examples: each is the only one of its kind so far.",
        f"""SELECT {PLACE}, detail, {CATCH_ALL} AS strength FROM computed
        WHERE source = 'model' AND variant IS NULL""",
    ),
)


def custom_findings(connection: StoreConnection, root: Path, references: Sequence[str]) -> Iterator[Computed]:
    """Calls each `file.py:name` with every episode in scope that did not error."""
    if not references:
        return
    functions = {reference: load_function(root, reference) for reference in references}
    eps = dict(rows(connection, "SELECT id, ep FROM scope WHERE outcome <> 'errored' ORDER BY ep"))
    ids = list(eps)
    for start in range(0, len(ids), _BATCH):
        for episode in read_episodes(connection, ids[start : start + _BATCH]):
            for reference, function in functions.items():
                for title, step in run_detector(reference, function, episode):
                    yield Computed("custom", eps[episode.id], step, variant=title)


def run_detector(
    reference: str, function: Callable[[Episode], Any], episode: Episode
) -> list[tuple[str, int | None]]:
    """The title and the step of each finding of the user's function `reference`."""
    try:
        found = function(episode)
        found = list(found) if isinstance(found, list | Iterator) else [found]
    except (Exception, SystemExit) as error:
        cause = shorten(f"{type(error).__name__}: {error}", 300)
        raise RatchetError(f"Detector {reference} raised {cause} on episode {episode.id}.") from None
    findings = (_finding(reference, episode, one) for one in found if one)
    return [(shorten(title, 120), step) for title, step in findings]


def _finding(reference: str, episode: Episode, found: Any) -> tuple[str, int | None]:
    match found:
        case True:
            return split(reference)[1].replace("_", " "), None
        case str(title) if title.strip():
            return title, None
        case (str(title), int(step)) if title.strip() and 0 <= step < len(episode.steps):
            return title, step
    raise RatchetError(
        f"Detector {reference} returned {reprlib.repr(found)} for episode {episode.id}. Return None, True, "
        "a title, (title, index of a step), or a list of these."
    )
