"""Reads rows of scores into columns that are each one class against the rest."""

from typing import NamedTuple

import numpy as np

from fourfold._errors import InputError, show
from fourfold._types import Array, Traits
from fourfold.inputs.containers.tensors import to_numpy
from fourfold.inputs.indicators import sift_cells
from fourfold.inputs.labels.rules import LabelRules
from fourfold.inputs.labels.vocabulary import Vocabulary
from fourfold.inputs.rows import Rows
from fourfold.kernels.scoring import log_odds

LOWEST, HIGHEST = -1e-4, 1 + 1e-4  # Of a probability: a sum or a softmax in float32 can stray past 1.
FLOAT32 = "float32 scores"
"""A trait: whether some scores meet thresholds in float32. Log-odds do not, being computed in float64."""


class Scored(NamedTuple):
    """Checked rows. The matrices are C-contiguous, with a column for each class."""

    scores: Array
    """float32 or float64."""
    truth: Array
    """uint8: 0, 1, or 2 for a cell that is left out."""
    weights: "Array | None"


class ScoreReader:
    """How `Scores` reads batches that have `given` scores a row, or one if that is 0."""

    def __init__(self, rules: LabelRules, kind: str, multilabel: bool, given: int) -> None:
        self.rules, self.kind, self.multilabel, self.given = rules, kind, multilabel, given
        self.columns = given or 1
        """The number of columns that are kept."""
        self._positive_column: int | None = None
        if not given:
            rules.require_binary()
        if multilabel or not given:
            return
        declared = rules.declared or Vocabulary(np.arange(given))
        if declared.size != given:
            raise InputError(
                f"y_pred has {given} scores a row, but there are {declared.size} labels. "
                "Give one column for each label, in their order"
            )
        positive = rules.positive_among(declared)
        if positive is not None and declared.code(positive) < 0:
            raise InputError(
                f"positive is {show(positive)}, but the columns of y_pred are the classes 0 to {given - 1}. "
                "Name the columns with labels=, or pass the positive class's column alone"
            )
        self._classes = rules if rules.declared else LabelRules(given, positive, rules.ignore, rules.missing)
        if given == 2 and positive is not None:
            self.columns, self._positive_column = 1, declared.code(positive)

    def read(self, rows: Rows, traits: Traits) -> tuple[Scored | None, int]:
        """Check a chunk. Return the rows that count, if any, and the number skipped."""
        if self.multilabel:
            truth, live, skipped = sift_cells(rows, self.rules)
        else:
            if type(rows.pred.values) is not np.ndarray:
                rows.pred = rows.pred.map(to_numpy)
            skipped = rows.sift(self.rules.ignore, self.rules.missing)
        if not rows.size:
            return None, skipped
        scores = self._scores(rows)
        if self.multilabel:
            truth = truth if live is None else np.where(live, truth, np.uint8(2))
        elif self.given:
            labels = rows.labels("y_true", rows.truth, traits if self.rules.traits else {})
            codes = self._classes.encode(rows, "y_true", rows.truth, labels)
            truth = codes[:, None] == np.arange(self.given)
            if self._positive_column is not None:
                scores = log_odds(scores) if self.kind == "logit" else scores
                scores, truth = (np.ascontiguousarray(a[:, self._positive_column]) for a in (scores, truth))
                self.rules.is_positive(rows, traits)  # It records that the negative label is 0, not -1.
        else:
            truth = self.rules.is_positive(rows, traits)
        if scores.itemsize == 4 and (self.kind != "logit" or self.multilabel or self.columns == 1):
            traits[FLOAT32] = "seen"
        shape = (rows.size, self.columns)
        return Scored(scores.reshape(shape), truth.view(np.uint8).reshape(shape), rows.weights()), skipped

    def _scores(self, rows: Rows) -> Array:
        scores = np.ascontiguousarray(rows.numbers("y_pred", rows.pred))
        if self.kind == "probability" and not LOWEST <= float(scores.min()) <= float(scores.max()) <= HIGHEST:
            bad = (scores < np.float64(LOWEST)) | (scores > np.float64(HIGHEST))
            remedy = ', which is not a probability. Set kind="logit" for logits, or kind="rank" for any score'
            raise rows.refuse("y_pred", rows.pred, bad, remedy)
        return scores
