"""Whether the failure patterns that a patch aims at shrank on the holdout."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ratchet.analyzer.report import Scope, analyze
from ratchet.config import Config
from ratchet.gating.holdout import HoldoutTest
from ratchet.gating.trials import cases_of, trials_in
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposals.proposals import Target
from ratchet.personal import disguise
from ratchet.recorder.store.store import Store


def targets_of(
    edits: Sequence[Edit],
    patterns: Mapping[str, tuple[str, int]],
    test: HoldoutTest,
    store: Store,
    config: Config,
) -> tuple[Target, ...]:
    """`patterns` has the title and the failures in training of each, by id."""
    aimed = [key for key in patterns if any(edit.pattern == key for edit in edits)]
    # Scorers' reasons are grouped afresh in each run, so such a pattern's id cannot be looked up in another.
    aimed = [key for key in aimed if not key.startswith("check_reason-")]
    counts: list[Counter[str]] = []
    for arm in (test.base, test.new):
        ids = [trial.episode_id for trial in trials_in(arm, cases_of(test.seen))]
        found = analyze(store, Scope(episodes=ids), config).patterns if aimed and ids else []
        counts.append(Counter({pattern.id: pattern.failed for pattern in found}))
    return tuple(Target(key, *disguise(patterns[key]), counts[0][key], counts[1][key]) for key in aimed)
