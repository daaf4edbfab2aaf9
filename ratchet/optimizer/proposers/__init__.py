"""A proposer reads the training evidence and offers patches, its best first."""

from functools import partial
from typing import get_args

from ratchet.config.optimize import OptimizeConfig, ProposerName
from ratchet.optimizer.proposers import (
    descriptions,
    examples,
    labels,
    parameters,
    pruning,
    reflection,
    retrieval,
    rules,
)
from ratchet.optimizer.proposers.named_prompts import Proposer, for_each_prompt
from ratchet.optimizer.proposers.parameters import check
from ratchet.optimizer.proposers.reflector import Reflector

__all__ = ["Proposer", "check", "chosen", "names"]

_CHEAPER: tuple[ProposerName, ...] = ("parameters", "pruning")
_RUNTIME_ONLY = ("retrieval", "trajectories")  # another agent has nowhere to put them


def names(config: OptimizeConfig) -> list[str]:
    default = _CHEAPER if config.goal == "cheaper" else get_args(ProposerName)
    return [name for name in config.proposers or default if isinstance(name, str)]


def chosen(config: OptimizeConfig, reflector: Reflector, *, external: bool = False) -> list[Proposer]:
    """Ratchet's own. Those that plug in are made by `optimize`."""
    known: dict[str, list[Proposer]] = {
        "retrieval": [retrieval.propose],
        "trajectories": [examples.propose_trajectories],
        "examples": [for_each_prompt(examples.propose)],
        "parameters": [parameters.propose],
        "reflection": [partial(reflection.propose, reflector=reflector)],
        "rules": [for_each_prompt(labels.propose_pairs), for_each_prompt(rules.propose)],
        "descriptions": [for_each_prompt(labels.propose_meanings), descriptions.propose],
        "pruning": [pruning.propose],
    }
    return [
        each
        for name in names(config)
        if not (external and name in _RUNTIME_ONLY)
        for each in known.get(name, ())
    ]
