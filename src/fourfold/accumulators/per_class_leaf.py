"""A leaf that measures itself alone just as it measures the parts of a wrapper."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from fourfold.accumulators.leaf import Leaf
from fourfold.accumulators.methods import PerClassMethods
from fourfold.metrics.names import Metric


class PerClassLeaf(PerClassMethods, Leaf):
    @abstractmethod
    def _values(
        self, store: Any, parts: int, metric: Metric, fill: float | None, warn: bool, labels: Any = None
    ) -> Any:
        """As for any leaf, but `labels` may pick the classes."""

    def _compute(self, metrics: Sequence[Metric], fill: float | None) -> list[float]:
        return [self._per_class(metric, None, fill) for metric in metrics]

    def _per_class(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None) -> Any:
        with self._lock:
            values = self._values(self._settled().store, 1, metric, fill, False, labels)[0]
        return values if metric.average is None else float(values)

    def _measure(self, metric: Metric, labels: Iterable[Any] | None = None) -> Any:
        return self._per_class(metric, labels, None)
