"""Proposes patches, tests them on held-out cases, and applies the ones a person accepts."""
