"""Tags single rows with their cell of the fourfold table."""

from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array
from fourfold.inputs.batch import read_batch
from fourfold.inputs.containers.adapters import as_column
from fourfold.inputs.containers.tensors import to_numpy
from fourfold.inputs.labels.rules import LabelRules, label_setting, matches


def outcomes(y_true: Any, y_pred: Any, positive: Any = 1) -> Array:
    """An array of "TP", "FP", "FN" and "TN" in the shape of `y_true`, for finding the rows behind a count.

    >>> import fourfold as ff
    >>> ff.outcomes([1, 0, 1, 0], [1, 1, 0, 0]).tolist()
    ['TP', 'FP', 'FN', 'TN']
    """
    positive = label_setting(positive, "positive")
    traits = LabelRules(None, positive, None, "raise").traits
    y_true = as_column(y_true, "y_true")
    batch = read_batch(y_true, y_pred, None, None, None)
    if batch.columns:
        raise InputError("y_pred has per-class scores, but outcomes takes labels. Take the argmax first")
    cells = [np.empty(0, np.int64)]
    for rows in batch.blocks(0, batch.size, 1 << 16):
        rows.pred = rows.pred.map(to_numpy)
        rows.widen()
        rows.sift("raise")
        true = matches(rows.labels("y_true", rows.truth, traits), positive)
        cells.append(2 * true + matches(rows.labels("y_pred", rows.pred, traits), positive))
    return np.array(["TN", "FP", "FN", "TP"]).take(np.concatenate(cells)).reshape(y_true.shape)
