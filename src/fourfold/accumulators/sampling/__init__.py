"""Sampling error: intervals from folds of groups, and comparisons of two states."""
