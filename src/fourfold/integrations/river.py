"""An accumulator as a metric for river's `progressive_val_score`."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

from fourfold._errors import InputError, needs_extra
from fourfold.accumulators.base import Accumulator
from fourfold.accumulators.confusion import Confusion
from fourfold.accumulators.multilabel import MultiLabel
from fourfold.inputs.rules import LabelRules
from fourfold.inputs.vocabulary import Vocabulary
from fourfold.integrations._templates import start_from
from fourfold.metrics.names import parse

with needs_extra("river"):
    from river import base
    from river.metrics.base import ClassificationMetric

__all__ = ["Metric"]


class Metric(ClassificationMetric):
    """The metric `name` of an accumulator like `template`, which is then `accumulator`.

    It asks the model for probabilities if the template reads scores. As in river, an undefined value is 0.

    >>> import fourfold as ff
    >>> recall = Metric(ff.Confusion(), "recall")
    >>> recall.update(True, True)
    >>> recall.update(True, False)
    >>> recall
    recall: 0.5000
    """

    def __init__(self, template: Accumulator, name: str) -> None:
        self.accumulator = start_from(template, [name])
        self.template, self.name = template.empty(), name  # river clones from attributes of these names.
        leaf = template._leaf()
        settings = leaf._settings()
        self._multilabel = isinstance(leaf, MultiLabel) or settings.get("multilabel", False)
        self._reads_labels = isinstance(leaf, Confusion | MultiLabel) and (
            settings["threshold"] is None and not settings.get("top_k")
        )
        rules = LabelRules(settings["labels"], settings.get("positive"), settings["ignore"], "raise")
        self._labels = None if rules.declared is None else rules.declared.labels.tolist()
        self._positive = (
            None if settings.get("top_k") else rules.positive_among(rules.declared or Vocabulary())
        )

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        if self._multilabel:
            y_true, y_pred = ({label for label, on in row.items() if on} for row in (y_true, y_pred))
        elif isinstance(y_pred, Mapping):
            y_pred = self._from_probabilities(y_pred)
        # river's containers always pass a weight, which would cost the counts their intervals.
        self.accumulator.update_one(y_true, y_pred, sample_weight=None if w == 1 else w)

    def _from_probabilities(self, probabilities: Mapping[Any, float]) -> Any:
        """A class that the model has not met yet is not in the dict."""
        if self._reads_labels:
            return max(probabilities, key=probabilities.__getitem__, default=None)
        if self._positive is not None:
            return probabilities.get(self._positive, 0.0)
        if self._labels is None:
            raise InputError("a probability for each class needs labels=. List the classes in the template")
        return [probabilities.get(label, 0.0) for label in self._labels]

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> NoReturn:
        raise NotImplementedError("fourfold never subtracts. For a rolling value use a Windowed template")

    def get(self) -> float:
        value = self.accumulator.compute(self.name)[self.name]
        return 0.0 if math.isnan(value) else value

    @property
    def bigger_is_better(self) -> bool:
        return parse(self.name).higher_is_better

    @property
    def requires_labels(self) -> bool:
        return self._reads_labels

    def works_with(self, model: Any) -> bool:
        if self._multilabel:  # river asks such models for labels only.
            return self._reads_labels and isinstance(model, base.MultiLabelClassifier)
        anomalies = base.AnomalyFilter if self._reads_labels else base.AnomalyDetector
        return isinstance(model, (base.Classifier, anomalies))

    def __repr__(self) -> str:
        return f"{self.name}: {self.get():.4f}"
