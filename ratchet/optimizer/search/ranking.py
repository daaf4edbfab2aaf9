"""Orders the proposers' patches by the gain to expect, so that a short budget goes to the likeliest."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposers.evidence import Evidence

# The share of the failures in its reach that a patch tends to fix. These are judgements, used only to order.
_FIXES = {
    "parameters": 0.7,
    "reflection": 0.65,
    "retrieval": 0.6,
    "trajectories": 0.55,
    "examples": 0.4,
    "descriptions": 0.3,
    "rules": 0.2,
    "pruning": 0.02,
}
_OWN_PROPOSER = 1.0  # one that the user has plugged in
_NEXT_OFFER = 0.45  # each of a proposer's patches is mostly a variant of the one before
_AFTER_A_LOSS = 0.6  # for each of the proposer's candidates that did not help


def by_expected_gain(offers: Iterable[Sequence[list[Edit]]], evidence: Evidence) -> list[list[Edit]]:
    """`offers` has each proposer's patches, its best first."""
    failures = {pattern.id: pattern.primary or pattern.unexplained for pattern in evidence.patterns}
    losses = Counter(
        a.edits[0].proposer for a in evidence.tried if a.edits and a.outcome in ("no change", "hurt")
    )

    def gain(patch: Sequence[Edit]) -> float:
        name, aims = patch[0].proposer, {edit.pattern or "" for edit in patch}
        reach = 1.0
        if patch[0].is_stock:  # the others teach more than the pattern that they aim at
            reach = min(1, (1 + sum(failures.get(aim, 0) for aim in aims)) / (1 + len(evidence.failures)))
        return reach * _FIXES.get(name, _OWN_PROPOSER) * _AFTER_A_LOSS ** losses[name]

    scored = [
        (gain(patch) * _NEXT_OFFER**place, patch)
        for patches in offers
        for place, patch in enumerate(filter(None, patches))
    ]
    return [patch for _, patch in sorted(scored, key=lambda item: -item[0])]
