"""`ratchet.compare`."""

from pathlib import Path
from typing import Literal

from ratchet.analyzer.compare import Comparison, compare_runs
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.recorder.store.store import Store
from ratchet.reporting.paths import prepare
from ratchet.results import PathLike, RunReference


def compare(
    base: RunReference,
    new: RunReference,
    *,
    folder: PathLike = ".",
    margin: float | None = None,
    metric: Literal["pass", "score"] = "pass",
    html: PathLike | None = None,
) -> Comparison:
    """Test whether the run `new` beats the run `base` on the cases they share."""
    if metric not in ("pass", "score") or not 0 <= (margin or 0) <= 1:
        raise RatchetError("The metric is `pass` or `score`, and the margin is a share from 0 to 1.")
    project = Project.load(Path(folder), required=False)
    store = Store(project)
    runs = store.run(base), store.run(new)
    prepare(project, html=html)
    found = compare_runs(store, *runs, project.config.max_errored, margin=margin, metric=metric)
    if html:
        from ratchet.reporting import page, pages  # these load the runner and the optimizer

        page.save(html, pages.of_comparison(found, store, project.config))
    return found
