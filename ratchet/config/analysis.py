"""The `analysis` block of ratchet.yaml."""

from pydantic import Field

from ratchet.spec import Section

ENGLISH_MODEL = "local:Xenova/all-MiniLM-L6-v2"


class Thresholds(Section):
    """When a health figure raises an alert. `null` turns one off."""

    min_call_success: float | None = Field(0.92, ge=0, le=1)
    """The share of model requests that were answered."""
    min_tool_success: float | None = Field(0.90, ge=0, le=1)
    max_parse_failures: float | None = Field(0.03, ge=0, le=1)
    """The share of model outputs that were unreadable or cut off."""
    max_p95_seconds: float | None = Field(15, gt=0)
    """For one model call."""
    max_first_token_p95_seconds: float | None = Field(None, gt=0)
    max_episode_p95_seconds: float | None = Field(None, gt=0)
    min_pass_hat_k: float | None = Field(None, ge=0, le=1)
    """For the largest k that every case has."""
    max_flaky: float | None = Field(None, ge=0, le=1)
    """The share of repeated cases that both passed and failed."""
    min_satisfaction: float | None = Field(None, ge=0, le=1)
    max_tokens_per_episode: float | None = Field(None, gt=0)
    max_cost_per_episode: float | None = Field(None, gt=0)


class AnalysisConfig(Section):
    mutates: dict[str, bool] = {}
    """Whether each tool changes state. Overrides what was declared or inferred."""
    thresholds: Thresholds = Thresholds()
    detectors: tuple[str, ...] = ()
    """Functions of your own, as `file.py:name`, that take an episode and name what is wrong with it."""
    topics_model: str = Field(ENGLISH_MODEL, pattern="^(local:.+|lexical)$")
    """What `ratchet topics` groups requests by: a local ONNX embedding model, or `lexical` for wording."""
