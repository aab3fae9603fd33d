"""Sums over checked scores: counts between thresholds, losses and calibration.

`scores` and `truth` have a column for each class. A truth is 0, 1, or 2 for a cell to leave out. Empty
`weights` are all 1. `losses` receives the sums of log loss, its square, Brier's score and its square, and a
bin of `calibration` its negatives, its positives and the sum of its probabilities.
"""

import math

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import helper, kernel

_EPSILON = 2.0**-52
_MAX_LOSS = 1e50  # Weighted sums of its square stay finite.


@kernel("const T[:,:], const uint8[:,:], const float64[:], const float64[:], float64[:,:,:]")
def count_between(scores: Array, truth: Array, weights: Array, thresholds: Array, cells: Array) -> None:
    """Add each score to `cells[column, how many of the sorted thresholds it passes, truth]`."""
    for i in range(scores.shape[0]):
        weight = weights[i] if len(weights) else 1.0
        for j in range(scores.shape[1]):
            passed, span = 0, len(thresholds)
            while span > 1:
                passed += span // 2 * (scores[i, j] >= thresholds[np.uint64(passed + span // 2)])
                span -= span // 2
            passed += scores[i, j] >= thresholds[np.uint64(passed)]
            if truth[i, j] < 2:
                cells[j, np.uint64(passed), truth[i, j]] += weight


@helper
def _probability(score: float, logit: bool) -> float:
    if logit:
        return 1.0 / (1.0 + math.exp(-score))
    return min(max(score, 0.0), 1.0)


@helper
def _log_loss(score: float, logit: bool) -> float:
    """The loss of giving the true outcome this score. An infinite logit is a probability of 0 or 1."""
    if not logit:
        return -math.log(min(max(score, _EPSILON), 1.0 - _EPSILON))
    if score == -math.inf:
        return -math.log(_EPSILON)
    return min(max(-score, 0.0), _MAX_LOSS) + math.log1p(math.exp(-abs(score)))


@helper
def _record(losses: Array, j: int, log_loss: float, brier: float, weight: float) -> None:
    losses[j, 0] += weight * log_loss
    losses[j, 1] += weight * log_loss * log_loss
    losses[j, 2] += weight * brier
    losses[j, 3] += weight * brier * brier


@helper
def _calibrate(calibration: Array, j: int, p: float, true: int, weight: float) -> None:
    """Bins are closed on the right, and their edges are those of `linspace` to the last bit."""
    bins = calibration.shape[1]
    nearest = int(p * bins + 0.5)
    k = np.uint64(min(max(nearest - (p <= nearest * (1.0 / bins)), 0), bins - 1))
    calibration[j, k, true] += weight
    calibration[j, k, 2] += weight * p


@kernel("const T[:,:], const uint8[:,:], const float64[:], boolean, float64[:,:], float64[:,:,:]")
def sum_binary(
    scores: Array, truth: Array, weights: Array, logit: bool, losses: Array, calibration: Array
) -> None:
    """Each column is a binary problem of its own."""
    for i in range(scores.shape[0]):
        weight = weights[i] if len(weights) else 1.0
        for j in range(scores.shape[1]):
            true, score = truth[i, j], np.float64(scores[i, j])
            if true < 2:
                p, y = _probability(score, logit), np.float64(true)
                own = score * (2 * y - 1) if logit else abs(1 - y - p)
                _record(losses, j, _log_loss(own, logit), (p - y) * (p - y), weight)
                _calibrate(calibration, j, p, true, weight)


@kernel("const T[:,:], const uint8[:,:], const float64[:], boolean, float64[:,:], float64[:,:,:]")
def sum_multiclass(
    scores: Array, truth: Array, weights: Array, logit: bool, losses: Array, calibration: Array
) -> None:
    """One column of each row is true, and calibration is that of the top one. Logits come as log-odds."""
    scale = 0.5 if scores.shape[1] == 2 else 1.0  # As in scikit-learn, so that it equals the binary score.
    for i in range(scores.shape[0]):
        weight = weights[i] if len(weights) else 1.0
        top = true = 0
        brier, best = 0.0, scores[i, 0]
        for j in range(scores.shape[1]):
            error = _probability(np.float64(scores[i, j]), logit) - truth[i, j]
            brier += error * error
            true += j * truth[i, j]
            top = j if scores[i, j] > best else top
            best = max(best, scores[i, j])
        _record(losses, 0, _log_loss(np.float64(scores[i, true]), logit), scale * brier, weight)
        _calibrate(calibration, 0, _probability(np.float64(best), logit), truth[i, top], weight)


@helper
def _minus(a: float, b: float) -> float:
    """a - b, where equal infinities tie."""
    if a == b:
        return 0.0
    return float(np.float64(a) - np.float64(b))


@kernel("const T[:,:], float64[:,:]")
def log_odds(logits: Array, odds: Array) -> None:
    """Each logit minus the logsumexp of the others in its row, of which there is at least one."""
    for i in range(logits.shape[0]):
        top = np.argmax(logits[i])
        first, second = logits[i, top], -math.inf
        for j in range(logits.shape[1]):
            second = second if j == top else max(second, logits[i, j])
        # Relative to the second best, the others cannot all underflow, however far ahead the best is.
        others = 0.0
        for j in range(logits.shape[1]):
            odds[i, j] = 0.0 if j == top else math.exp(_minus(logits[i, j], second))
            others += odds[i, j]
        lead = _minus(first, second)
        scale = math.exp(-lead)
        for j in range(logits.shape[1]):
            if logits[i, j] == first:
                odds[i, j] = lead - math.log(others)
            else:
                odds[i, j] = _minus(logits[i, j], first) - math.log1p((others - odds[i, j]) * scale)


@kernel("const float64[:], float64[:], float64[:]")
def add_sums(terms: Array, sums: Array, carry: Array) -> None:
    """`sums += terms` by Kahan's summation. `carry` holds the rounding errors."""
    for i in range(len(terms)):
        term = terms[i] - carry[i]
        total = sums[i] + term
        carry[i], sums[i] = (total - sums[i]) - term, total
