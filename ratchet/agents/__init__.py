"""Agents that do not use Ratchet's runtime: a Python function, a command or an HTTP endpoint."""

from ratchet.agents.agent import ExternalAgent, Observation, is_external, observe

__all__ = ["ExternalAgent", "Observation", "is_external", "observe"]
