"""The checks of `ratchet eval`: a floor, must-pass cases, and drops from a baseline."""
