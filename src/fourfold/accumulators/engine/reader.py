"""Takes a call to the plan for its form, making that if need be, or else has it counted apart."""

from typing import Any, NamedTuple

from numpy import ndarray

from fourfold.accumulators.engine import planning
from fourfold.accumulators.engine.blocks import count_batch
from fourfold.accumulators.engine.part_table import Axis
from fourfold.accumulators.engine.planning import MOST_ROWS, MOST_VALUES
from fourfold.accumulators.engine.state import State
from fourfold.inputs import devices
from fourfold.inputs.batch import Batch, read_batch
from fourfold.inputs.containers.adapters import OPENERS
from fourfold.inputs.forms import Unplanned
from fourfold.inputs.indicators import open_indicators, read_indicators
from fourfold.inputs.labels.rules import IS_FRAME, LabelRules
from fourfold.inputs.plan import Example, Stage


class ScoreForm(NamedTuple):
    """Predictions are scores from `low` to `high`."""

    kind: str
    """"probability", "logit" or "rank"."""
    low: float
    high: float
    columns: int | None
    """The scores in a row: 0 for a single one, and None if the settings do not say how many classes."""


class Reader:
    """It holds settings only, so copies of an accumulator share it."""

    def __init__(
        self, axes: tuple[Axis, ...], rules: LabelRules, multilabel: bool, scores: ScoreForm | None, name: str
    ) -> None:
        self.axes, self.rules, self.multilabel, self.scores, self._name = (
            axes,
            rules,
            multilabel,
            scores,
            name,
        )

    def open(self, y_true: Any, y_pred: Any, mask: Any) -> tuple[Any, Any]:
        """Each as an array or a `Column`."""
        if self.multilabel:
            return open_indicators(y_true, y_pred, mask, self.rules, scores=self.scores is not None)
        if IS_FRAME[type(y_pred)]:
            self.rules.check_column_order(y_pred, "y_pred")
        return OPENERS[type(y_true)](y_true, "y_true"), OPENERS[type(y_pred)](y_pred, "y_pred")

    def open_keys(self, keys: dict[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for axis in self.axes:
            axis.open(keys, fields)
        for key in keys:
            wrapper = {"by": "Sliced", "time": "Windowed", "group": "Grouped"}.get(key)
            raise TypeError(f"{self._name} takes no {key}=" + (f". Wrap it in {wrapper}" if wrapper else ""))
        return fields

    def count(
        self, state: State, form: Any, given: Example, fields: dict[str, Any] | None, class_axis: Any
    ) -> None:
        """Count opened arguments. `form` is None if its plan has already declined them."""
        state.own()
        plan, batch, columns = None, None, _columns(given, fields)
        objects = any(type(column) is ndarray and column.dtype.kind in "OUST" for column in columns)
        if (remote := any(map(devices.remote, columns))) or objects:
            given, fields = self._open_objects(given, fields) if objects else (given, fields)
            given, fields = _fetched(state, given, fields, class_axis) if remote else (given, fields)
            columns = _columns(given, fields)
            form = form and (form, *[(column.dtype, column.strides) for column in columns])
            plan = state.plans.get(form) if given.truth.ndim and len(given.truth) <= MOST_ROWS else None
        shapes = tuple([column.shape for column in columns])
        if (plan := plan or state.plans.get((form, shapes))) is None:
            batch = self._line_up(given, fields or {}, class_axis)
            if not batch.size:
                return
            dense = all(type(c) is ndarray or type(c.values) is ndarray or devices.holds(c) for c in columns)
            if form and dense and batch.size <= MOST_ROWS and batch.size * batch.columns <= MOST_VALUES:
                plan = _plan(state, form, shapes, batch, given, fields or {}, class_axis)
        try:
            if plan and plan(given.truth, given.pred, given.weight, given.mask, fields):
                return
        except Unplanned:
            pass
        count_batch(state, batch or self._line_up(given, fields or {}, class_axis), self.rules)

    def _open_objects(self, given: Example, fields: dict[str, Any] | None) -> tuple[Example, Any]:
        """Arrays of objects or strings, which `update` has let pass to spare other arrays the question."""

        def opened(column: Any, argument: str) -> Any:
            return OPENERS[ndarray](column, argument) if type(column) is ndarray else column

        weight, mask = opened(given.weight, "sample_weight"), opened(given.mask, "mask")
        given = Example(*self.open(given.truth, given.pred, mask), weight, mask)
        return given, fields and {name: opened(column, name) for name, column in fields.items()}

    def _line_up(self, given: Example, fields: dict[str, Any], class_axis: Any) -> Batch:
        if self.multilabel:
            batch = read_indicators(*given[:4], class_axis, self.rules)
        else:
            batch = read_batch(*given[:4], class_axis)
        batch.keys = {name: batch.align(column, name, scalar=True) for name, column in fields.items()}
        return batch


def _fetched(state: State, given: Example, fields: Any, class_axis: Any) -> tuple[Example, Any]:
    named = dict(zip(("y_true", "y_pred", "sample_weight", "mask"), given, strict=False))
    host = devices.to_host(named | (fields or {}), state.store.needs, class_axis)
    return Example(*map(host.pop, named)), fields and host


def _columns(given: Example, fields: dict[str, Any] | None) -> list[Any]:
    return [column for column in (*given[:4], *(fields.values() if fields else ())) if column is not None]


def _plan(
    state: State, form: Any, shapes: Any, batch: Batch, given: Example, fields: Any, class_axis: Any
) -> Stage:
    """Flat arguments share one plan whatever their length. Others get one for their very shapes."""
    lined_up: Any = zip(given[:4], (batch.truth, batch.pred, batch.weight, batch.mask), strict=True)
    flat = class_axis is None and len(batch.shape) == 1 and all(key.ndim < 2 for key in fields.values())
    if flat and all(column is None or column.shape == same.shape for column, same in lined_up):
        return planning.remember(
            state, form, planning.of_width(given, planning.plan_rows(state, given, fields))
        )
    return planning.remember(
        state, (form, shapes), planning.plan_shaped(state, batch, given, fields, class_axis)
    )
