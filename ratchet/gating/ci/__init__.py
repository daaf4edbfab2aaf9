"""Baselines, the regression gate and reports for CI."""
