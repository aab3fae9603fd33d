"""The accumulators, and the base that they share."""
