"""The `analysis` block of ratchet.yaml."""

from ratchet.spec import Section


class AnalysisConfig(Section):
    mutates: dict[str, bool] = {}
    """Whether each tool changes state. Overrides what was declared or inferred."""
