"""The byte format of saved accumulators, and writing it safely."""
