"""Upgrades the hashes and cache keys that format 1 stored. No other code knows that they differed."""
