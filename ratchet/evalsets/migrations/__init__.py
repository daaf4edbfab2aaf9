"""Brings the hashes and cache keys that format 1 stored up to date. No other code knows that they differed."""
