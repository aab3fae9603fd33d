"""`Predictions`, and how it is compared with a labelled reference."""

from fourfold.accumulators.predictions.accumulator import Predictions as Predictions
