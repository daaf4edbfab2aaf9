"""Labels, a judge's agreement with them, and a blind review, in words."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ratchet.recorder.store.reviews import FEWEST_LABELS, Verdict
from ratchet.reporting.amounts import percent, rate
from ratchet.text import listed, plural

if TYPE_CHECKING:
    from ratchet.evalsets.judges.agreement import Agreement
    from ratchet.evalsets.judges.blind import Preference
    from ratchet.evalsets.judges.rubric import Draft

LABELLED: dict[Verdict, str] = {True: "passed", False: "failed", None: "can't tell"}
CELLS = {
    "true_pass": "and the label both say passed",
    "false_fail": "failed it, and the label says passed",
    "false_pass": "passed it, and the label says failed",
    "true_fail": "and the label both say failed",
}
CELLS_BY_LABEL = {"pass": ("true_pass", "false_fail"), "fail": ("false_pass", "true_fail")}


def agrees(found: "Agreement", name: str) -> str:
    kappa = "undefined without both verdicts" if found.kappa is None else f"{found.kappa:.2f}"
    agreed = rate(found.agreement, found.interval)
    return f"{name} agrees on {agreed} of {plural(found.episodes, 'episode')}. Cohen's kappa is {kappa}."


def confusion_table(found: "Agreement") -> tuple[list[str], list[list[object]]]:
    """The header and the rows."""
    rows: list[list[object]] = [
        [f"label: {label}", *(found.confusion[cell] for cell in cells)]
        for label, cells in CELLS_BY_LABEL.items()
    ]
    return ["", f"{found.scorer}: pass", f"{found.scorer}: fail"], rows


def left_out(found: "Agreement") -> Iterator[str]:
    if found.no_verdict:
        yield f"Left out: {plural(found.no_verdict, 'labelled episode')} with no verdict."
    if found.undecided:
        yield f'Left out: {plural(found.undecided, "episode")} labelled "{LABELLED[None]}".'
    if found.drafted_from:
        yield f"Left out: {plural(found.drafted_from, 'label')} that a rubric was drafted from."


def differences(found: "Agreement") -> Iterator[str]:
    """For where the episodes cannot be linked."""
    yield from left_out(found)
    if found.disagreements:
        yield f"They differ on: {listed(found.disagreements)}."


def corrected(found: "Agreement") -> Iterator[str]:
    if fixed := found.corrected:
        yield (
            f"Pass rate of {plural(fixed.episodes, 'episode')}, corrected with {fixed.labels} random labels: "
            f"{rate(fixed.rate, fixed.interval)}."
        )
        alone = rate(fixed.labels_rate, fixed.labels_interval)
        yield f"By {found.scorer} alone it is {percent(fixed.judge_rate)}, and by the labels alone {alone}."
    else:
        yield f"A corrected pass rate needs {FEWEST_LABELS} labels from a random sample."


def drafted(draft: "Draft") -> str:
    return (
        f"A model drafted this from {plural(draft.drafted_from, 'label')}. To use it, add it to `scorers`:"
        f"\n\n  - judge: {json.dumps(draft.rubric, ensure_ascii=False)}\n"
    )


def draft_baselines(draft: "Draft") -> Iterator[str]:
    yield f"Always giving the commoner label would agree on {percent(draft.majority)}."
    if draft.current:
        yield f"The run's present judge agrees on {rate(draft.current.agreement, draft.current.interval)}."


def preferred(found: "Preference", before: str, after: str) -> Iterator[str]:
    yield (
        f"Of {plural(found.reviewed, 'pair')} reviewed, you preferred {after} in {found.after}, "
        f"{before} in {found.before} and neither in {found.same} (sign test, p = {found.p_value:.2g})."
    )
    yield f"You sided with the scorers in {found.with_scorers}."
