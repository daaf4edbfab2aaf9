"""The `optimize` block of ratchet.yaml."""

from ratchet.spec import Section


class OptimizeConfig(Section):
    budget: int | None = None
