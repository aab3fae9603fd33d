"""`Scores`, its counts and its metrics."""

from fourfold.accumulators.scores.accumulator import Scores as Scores
