"""How well scores serve as probabilities.

`losses` are the sums of log loss, its square, Brier's score and its square. A row of `bins` holds a
calibration bin's negatives, its positives and the sum of its probabilities.
"""

import math
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.metrics import intervals


def measure(name: str, losses: Array, bins: Array) -> float:
    negatives, positives, predicted = bins.T
    total = np.abs(positives - predicted).sum() if name == "ece" else losses[2 * (name == "brier")]
    return float(total / (negatives + positives).sum())


def curve(bins: Array) -> tuple[Array, Array]:
    negatives, positives, predicted = bins[bins[:, :2].any(1)].T
    return positives / (negatives + positives), predicted / (negatives + positives)


def interval(name: str, losses: Array, bins: Array, level: float) -> tuple[float, float]:
    estimate, rows = measure(name, losses, bins), bins[:, :2].sum()
    if not rows:
        return intervals.UNDEFINED
    if name == "ece":
        half = _ece_error(bins[bins[:, :2].any(1)], level)
        return max(estimate - half, 0.0), min(estimate + half, 1.0)
    # One imagined row, 1 away from the mean, gives the interval width.
    deviations = max(losses[2 * (name == "brier") + 1] - rows * estimate * estimate, 0.0) + 1
    half = intervals.z_score(level) * math.sqrt(deviations) / float(rows)
    return max(estimate - half, 0.0), estimate + half


def _ece_error(bins: Array, level: float) -> float:
    """How far all the bins' gaps move in resampling, which the ECE cannot exceed.

    Resampling the ECE itself would never reach 0, since noise only adds to a sum of absolute values.
    """
    sizes = bins[:, :2].sum(1, keepdims=True)
    errors = (np.arange(2) - bins[:, 2:] / sizes).ravel()
    cells = (bins[:, :2] + 0.5).ravel()

    def moved(draws: Array) -> Any:
        change = (draws / draws.sum(-1, keepdims=True) - cells / cells.sum()) * errors
        return np.abs(change[:, ::2] + change[:, 1::2]).sum(-1)

    return intervals.resampled(moved, cells, 0.0, level)[1]
