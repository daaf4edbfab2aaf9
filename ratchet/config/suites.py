"""The `suites` block of ratchet.yaml."""

from pydantic import Field

from ratchet.spec import Section


class SuiteConfig(Section):
    cases: str
    """The case file."""
    repeats: int = Field(1, ge=1, le=1000)
