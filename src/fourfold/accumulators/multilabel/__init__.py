"""`MultiLabel`, its counts and its metrics."""

from fourfold.accumulators.multilabel.accumulator import MultiLabel as MultiLabel
