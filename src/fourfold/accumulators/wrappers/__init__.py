"""Accumulators that count each row in the part that its key or time leads to."""
