"""Pure statistics: no files, no clock, no global random state."""
