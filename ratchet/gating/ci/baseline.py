"""What a run is compared with: per-case counts, from an earlier run or from a small committed file."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from ratchet.cases import Case
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.migrations.hashes import upgraded_baseline
from ratchet.evalsets.running.evaluation import Evaluation
from ratchet.evalsets.running.run_checks import exit_status
from ratchet.evalsets.suite import Suite
from ratchet.files import write
from ratchet.gating.ci.build import Names
from ratchet.recorder.store.reviews import labelled_ids
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.stats.pairing import match_cases
from ratchet.stats.summary import CaseCounts
from ratchet.text import listed, plural

LEAST_OVERLAP = 0.5

_Count = Annotated[int, msgspec.Meta(ge=0, le=1000)]


class BaselineCase(msgspec.Struct, frozen=True, omit_defaults=True):
    hash: str
    passed: _Count
    failed: _Count
    errored: _Count

    @classmethod
    def of(cls, case: Case, counts: CaseCounts) -> "BaselineCase":
        return cls(case.hash, *counts[1:4])


class Overlap(NamedTuple):
    counts: dict[str, CaseCounts]  # in the baseline, by today's case id
    changed: list[str]
    new: list[str]  # or never scored in the baseline
    missing: list[str]  # in the baseline, and no longer in the suite
    labels: int  # that the baseline run has, and `counts` leaves out


class Baseline(msgspec.Struct, frozen=True):
    """How each case did in an earlier run, by its scorers alone."""

    format: Literal[2]
    suite: str | None
    agent_hash: str | None
    scorer_hash: str
    cases: dict[str, BaselineCase]
    labels: int = 0  # left out, of a stored run

    @classmethod
    def of(cls, run: Run, cases: Sequence[Case], counts: Mapping[str, CaseCounts]) -> "Baseline":
        entries = {case.id: BaselineCase.of(case, counts[case.id]) for case in cases}
        return cls.of_entries(run, entries)

    @classmethod
    def of_entries(cls, run: Run, entries: dict[str, BaselineCase]) -> "Baseline":
        return cls(2, run.suite, run.agent_hash, run.meta["scorer_hash"], entries)

    def save(self, path: Path) -> None:
        """One line a case, so that a diff shows what moved."""
        head = msgspec.to_builtins(self)
        del head["labels"]
        cases = sorted(head.pop("cases").items())
        lines = ",\n".join(f"  {json.dumps(case)}: {json.dumps(entry)}" for case, entry in cases)
        write(path, f'{json.dumps(head)[:-1]}, "cases": {{\n{lines}\n}}}}\n'.encode())

    def overlap(self, suite: Suite, cases: Sequence[Case], max_errored: float) -> Overlap:
        """Pair `cases` with the baseline's. Raises if too few do."""
        again = "Make a new baseline with --save-baseline."
        if self.scorer_hash != suite.scorer_hash:
            files = (
                f" (they import {listed(list(helpers))})" if (helpers := suite.helpers(suite.shared)) else ""
            )
            raise CannotJudge(f"The scorers have changed since the baseline was made{files}. {again}")
        errored = sum(entry.errored for entry in self.cases.values())
        episodes = errored + sum(entry.passed + entry.failed for entry in self.cases.values())
        if errored > max_errored * episodes:
            raise CannotJudge(f"{errored:,} of the baseline's {plural(episodes, 'episode')} errored. {again}")
        then = {name: [entry.hash] for name, entry in self.cases.items()}
        paired = match_cases(then, {case.id: [case.hash] for case in suite.cases})
        known = {case.id for case in suite.cases} | set(paired.values())
        found = Overlap({}, [], [], [name for name in self.cases if name not in known], self.labels)
        for case in cases:
            entry = self.cases[paired[case.id]] if case.id in paired else None
            if entry:
                found.counts[case.id] = CaseCounts(case.unit, entry.passed, entry.failed, entry.errored, 0)
            if not (entry and entry.passed + entry.failed):
                (found.changed if not entry and case.id in self.cases else found.new).append(case.id)
        # Deleted cases count against the overlap, in proportion to how much of the suite was selected.
        wanted = len(cases) * (1 + len(found.missing) / len(suite.cases))
        if (compared := len(cases) - len(found.changed) - len(found.new)) < LEAST_OVERLAP * wanted:
            raise CannotJudge(
                f"Only {plural(compared, 'case')} can be compared with the baseline, "
                f"which is too few. {' '.join(differences(found))} {again}"
            )
        return found


def differences(overlap: Overlap, names: Names = listed) -> list[str]:
    kinds = {
        "Changed since the baseline": names(overlap.changed),
        "Not in the baseline": names(overlap.new),
        "Missing from the suite": listed(overlap.missing),
    }
    return [f"{kind}: {cases}." for kind, cases in kinds.items() if cases]


def refuse_shrinking(path: Path, suite: Suite, selected: Sequence[Case]) -> None:
    """A filtered run must not replace a baseline of more cases, which would then go unwatched."""
    try:
        held = _read(path, suite).cases
    except (FileNotFoundError, RatchetError):
        return
    left_out = {case.id for case in suite.cases} - {case.id for case in selected}
    if dropped := sorted(left_out.intersection(held)):
        raise RatchetError(
            f"--save-baseline: {path} holds {plural(len(dropped), 'case')} that this run leaves out: "
            f"{listed(dropped)}. Run them too, name another file, or delete this one first."
        )


def write_baseline(evaluation: Evaluation, path: Path) -> None:
    """Unless the run did not pass, which a note then says."""
    failed, plan = exit_status(evaluation.checks), evaluation.plan
    if failed or evaluation.tally.summary.pass_rate is None:
        why = "this run did not pass" if failed else "nothing was scored"
        evaluation.notes.append(f"{path} was not written, because {why}.")
    else:
        Baseline.of(plan.run, plan.cases, evaluation.tally.unlabelled).save(path)


def _read(path: Path, suite: Suite) -> Baseline:
    try:
        return msgspec.convert(upgraded_baseline(json.loads(path.read_bytes()), suite), Baseline)
    except (ValueError, RecursionError) as error:
        raise RatchetError(
            f"{path} is not a baseline file: {error}. Make one with --save-baseline."
        ) from None


def load_baseline(store: Store, reference: str, suite: Suite, judged: Run) -> Baseline:
    """`reference` is a file, or the id or name of a run."""
    if not reference:
        raise RatchetError("--baseline is empty. Give it a baseline file or a run.")
    if Path(reference).is_file():
        return _read(Path(reference), suite)
    try:
        run = store.run(reference)
    except CannotJudge:
        raise
    except RatchetError as error:
        raise RatchetError(
            f"--baseline: there is no file {reference}; make one with --save-baseline. {error}"
        ) from None
    if run.id == judged.id:
        raise RatchetError(
            f"--baseline {reference} is the run being resumed. Name the earlier run by its id."
        )
    if "scorer_hash" not in run.meta:
        raise RatchetError(
            f"--baseline: run {reference} was not made by `ratchet eval`. Use `ratchet compare`."
        )
    labelled = labelled_ids(store, run.id)
    scored = {episode.id: episode.unlabelled().outcome for episode in store.episodes_in_turn(labelled)}
    outcomes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    select = "SELECT id, case_id, case_hash, outcome FROM episodes WHERE run_id = ? ORDER BY case_id"
    for row in store.query(select, [run.id]):
        outcomes[row["case_id"], row["case_hash"]][scored.get(row["id"], row["outcome"])] += 1
    entries = {
        case: BaselineCase(case_hash, count["passed"], count["failed"], count["errored"])
        for (case, case_hash), count in outcomes.items()
    }
    return msgspec.structs.replace(Baseline.of_entries(run, entries), labels=len(labelled))
