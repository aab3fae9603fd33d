"""Compiled loops over plain arrays. Nothing here knows of labels or accumulators."""
