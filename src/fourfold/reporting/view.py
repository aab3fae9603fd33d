"""One moment of any accumulator, taken apart into its total, its slices and its periods."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from fourfold._errors import InputError, show
from fourfold.accumulators.base import Accumulator
from fourfold.accumulators.sliced import Sliced
from fourfold.accumulators.windowed import Windowed
from fourfold.accumulators.wrapper import Wrapper
from fourfold.metrics.names import parse
from fourfold.reporting.breakdown import Breakdown
from fourfold.reporting.classifier import Classifier, Estimate, measure
from fourfold.reporting.periods import Periods

# Resampling takes time in proportion to the occupied cells of the matrix. A report must stay quick, so it
# gives such an interval only up to these sizes: for one of many, and for a metric that was asked for.
FEW_CELLS, MANY_CELLS = 200, 50_000


class View:
    """What costs more than the total's metrics is worked out when it is first needed."""

    def __init__(self, acc: Accumulator, names: Sequence[str] = ()) -> None:
        if not isinstance(acc, Accumulator):
            raise InputError(f"acc must be an accumulator, such as Confusion(); got {show(acc)}")
        for name in names:
            parse(name)
        self.names = tuple(dict.fromkeys(names))
        acc = acc.copy()
        self.skipped = acc.skipped
        self.sliced: Sliced[Any] | None = None
        self.windowed: Windowed[Any] | None = None
        while isinstance(acc, Wrapper):
            self.sliced = acc if isinstance(acc, Sliced) else self.sliced
            self.windowed = acc if isinstance(acc, Windowed) else self.windowed
            acc = acc.total()
        if self.sliced is not None and self.windowed is not None:
            for part in self.sliced._parts.values():
                if isinstance(part, Windowed):  # An idle slice still holds buckets that the total has lost.
                    part._parts = {at: rows for at, rows in part._parts.items() if at in self.windowed._parts}
        self.whole = Classifier(leaf := acc._overall())
        # At once, so that a metric which this accumulator lacks is refused now and not when it is shown.
        self.values = {name: measure(leaf, name) for name in self.names or leaf._default_names()}

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        most = MANY_CELLS if self.names else FEW_CELLS
        return {name: Estimate(value, self.whole.interval(name, most)) for name, value in self.values.items()}

    @cached_property
    def slices(self) -> Breakdown | None:
        if self.sliced is None:
            return None
        return Breakdown(self.whole, {key: self.sliced._parts[key] for key in self.sliced}, self.names)

    @cached_property
    def trend(self) -> Periods | None:
        """Periods that are few enough to draw, and long enough to hold some rows."""
        return self.periods(60)

    def periods(self, most: float) -> Periods | None:
        return None if self.windowed is None else Periods(self.whole, self.windowed, self.names, most)
