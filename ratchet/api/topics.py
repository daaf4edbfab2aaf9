"""`ratchet topics`."""

import time

from ratchet.analyzer.scope import Scope
from ratchet.analyzer.topics import Topics, find_topics
from ratchet.api.terminal import note
from ratchet.config import Project
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.text import plural

_PROGRESS_SECONDS = 5


def topics(run: str | None = None, *, lexical: bool = False) -> tuple[Run, Topics]:
    """Notes its progress in a line every few seconds, which also reads well in a log."""
    project = Project.load(required=False)
    store = Store(project)
    chosen, last = store.run(run), time.monotonic()

    def progress(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_SECONDS:
            last = time.monotonic()
            note(f"Read {done:,} of {plural(total, 'distinct request')}.")

    return chosen, find_topics(project, store, Scope(runs=[chosen.id]), lexical=lexical, progress=progress)
