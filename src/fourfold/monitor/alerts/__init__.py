"""Rules on metrics, the evidence for them, and which are firing."""
