"""`Confusion`, its counts and its metrics."""

from fourfold.accumulators.confusion.accumulator import Confusion as Confusion
