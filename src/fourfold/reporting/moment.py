"""One moment of any accumulator, taken apart into its total, its slices and its periods."""

from collections.abc import Sequence
from functools import cached_property

from fourfold._errors import InputError, show
from fourfold.accumulators import interface
from fourfold.accumulators.interface import Accumulator
from fourfold.metrics.names import parse
from fourfold.reporting.breakdown import Breakdown
from fourfold.reporting.classifier import Classifier
from fourfold.reporting.estimates import FEW_CELLS, MANY_CELLS, Estimate, interval
from fourfold.reporting.periods import Periods
from fourfold.reporting.stream import Stream

_MOST_COLUMNS = 5


class Moment:
    """What costs more than the total's metrics is worked out when it is first needed."""

    def __init__(self, acc: Accumulator, names: Sequence[str] = (), stream: Stream | None = None) -> None:
        if not isinstance(acc, Accumulator):
            raise InputError(f"acc must be an accumulator, such as Confusion(); got {show(acc)}")
        self.acc, self.stream = acc.copy(), stream or Stream()
        spec, self.leaf = interface.spec(self.acc), interface.overall(self.acc)
        names = interface.expanded(self.leaf, names)
        for name in names:
            parse(name)
        self.names = tuple(dict.fromkeys(names))
        self._keys, self.multilabel, self.count = spec.keys, spec.multilabel, self.leaf.count
        self.whole = None if interface.decisions(self.leaf) is None else Classifier(self.leaf)
        self.weighted = None if self.whole is None else self.whole.weighted
        # At once, so that a metric which this accumulator lacks is refused now and not when it is shown.
        shown = self.names or interface.default_names(self.leaf)
        self.values: dict[str, float] = {name: interface.measure(self.leaf, name) for name in shown}
        self._of_parts = self.names or (shown[:_MOST_COLUMNS] if self.whole is None else ())

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        most = MANY_CELLS if self.names else FEW_CELLS
        return {name: Estimate(value, interval(self.leaf, name, most)) for name, value in self.values.items()}

    @cached_property
    def slices(self) -> Breakdown | None:
        if "by" not in self._keys:
            return None
        return Breakdown(self.whole, interface.by_slice(self.acc), self._of_parts)

    @cached_property
    def trend(self) -> Periods | None:
        """Periods that are few enough to draw, and long enough to hold some rows."""
        return self.periods(60)

    def periods(self, most: float) -> Periods | None:
        return Periods(self.whole, self.acc, self._of_parts, most) if "time" in self._keys else None
