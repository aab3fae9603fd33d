"""`Spans`, its counts and its metrics."""

from fourfold.accumulators.spans.accumulator import Spans as Spans
