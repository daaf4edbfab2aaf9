"""Runs versions of a project side by side, each from a copy of its files and in its own process."""
