"""Tests a change on logged conversations. No tool runs, and none of the agent's code."""
