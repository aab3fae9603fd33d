"""`Grouped`: intervals for rows that are weighted or not independent, and paired comparisons."""

from typing import Any

import numpy as np

from fourfold._errors import InputError, show
from fourfold.accumulators.base import A
from fourfold.accumulators.wrappers.fold_axis import FoldAxis
from fourfold.accumulators.wrappers.wrapper import Wrapper
from fourfold.metrics.jackknife import FEWEST_FOLDS

MOST_FOLDS = 4096


class Grouped(Wrapper[A], stored_as="Grouped"):
    """Deals rows to folds by their patient, user, document or own id: `update(y_true, y_pred, group=ids)`.

    Each row is counted once, so values equal the template's. `interval` leaves out one fold at a time, and so
    serves every metric, weights, and rows that are alike within a group. An id, an integer or a string, falls
    in the same fold in every state, which lets `fourfold.compare` pair two of them.

    >>> import fourfold as ff
    >>> patient = [row // 50 for row in range(2000)]
    >>> truth, called = [1] * 2000, [int(p % 5 > 0) for p in patient]
    >>> by_patient = ff.Grouped(ff.Confusion()).update(truth, called, group=patient)
    >>> [round(end, 2) for end in by_patient.interval("recall")]
    [0.64, 0.9]
    >>> [round(end, 2) for end in by_patient.total().interval("recall")]  # As if rows were independent.
    [0.78, 0.82]
    """

    def __init__(self, template: A, *, folds: int = 64) -> None:
        if not isinstance(folds, int | np.integer) or not FEWEST_FOLDS <= folds <= MOST_FOLDS:
            raise InputError(
                f"folds must be a whole number from {FEWEST_FOLDS} to {MOST_FOLDS:,}; got {show(folds)}"
            )
        self._axis = FoldAxis(int(folds))
        super().__init__(template, self._axis)

    def _settings(self) -> dict[str, Any]:
        return {"template": self._template, "folds": self._axis.folds}
