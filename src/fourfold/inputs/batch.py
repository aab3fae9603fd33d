"""A batch: the arguments of one update, lined up row by row but not copied."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold.inputs.containers.adapters import as_column
from fourfold.inputs.containers.column import Column
from fourfold.inputs.containers.tensors import move_last, to_numpy
from fourfold.inputs.rows import Rows


@dataclass(slots=True)
class Batch:
    """Every column starts with the axes in `shape`. One more axis, if any, runs over the classes."""

    shape: tuple[int, ...]
    truth: Column
    pred: Column
    weight: Column | None = None
    mask: Column | None = None
    keys: dict[str, Column] = field(default_factory=dict)
    """What the wrappers take, by the argument's name."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> int:
        """The number of per-class scores in a row, or 0."""
        return int(self.pred.values.shape[-1]) if self.pred.values.ndim > len(self.shape) else 0

    def align(self, data: Any, argument: str, *, scalar: bool = False) -> Column:
        """Read an argument that has a value for each row, or for each entry of the first axis."""
        column = as_column(data, argument)
        if column.shape == self.shape:
            return column
        given = tuple(n for i, n in enumerate(column.shape) if n != 1 or i == 0)
        if given == tuple(n for i, n in enumerate(self.shape) if n != 1 or i == 0):
            return column.map(lambda values: values.reshape(self.shape))
        if given == self.shape[:1] or (scalar and not given):
            padded = given + (1,) * (len(self.shape) - len(given))
            return column.map(lambda values: np.broadcast_to(to_numpy(values).reshape(padded), self.shape))
        raise InputError(
            f"{argument} has shape {column.shape}. Give it the shape of y_true, {self.shape}"
            + (
                f", or one value for each of the {self.shape[0]} entries of its first axis"
                * (len(self.shape) > 1)
            )
        )

    def blocks(self, start: int, stop: int, limit: int) -> Iterator[Rows]:
        """Rows `start` to `stop`, up to `limit` at a time: fewer where that makes them a view."""
        axes = len(self.shape)

        def cut(values: Any) -> Any:
            part = values[where]
            return part if axes == 1 else part.reshape(-1, *values.shape[axes:])

        def fetch(values: Any) -> Any:
            part = cut(values)
            return part if type(part) is np.ndarray else to_numpy(part)

        while start < stop:
            size = min(stop - start, limit)
            where = slice(start, start + size) if axes == 1 else _block(self.shape, start, size)
            weight, mask = (None if c is None else c.map(fetch) for c in (self.weight, self.mask))
            keys = {name: column.map(fetch) for name, column in self.keys.items()}
            rows = Rows(self.truth.map(fetch), self.pred.map(cut), weight, mask, self.shape, start, keys)
            start += rows.size
            yield rows


def _block(shape: tuple[int, ...], start: int, limit: int) -> tuple[Any, ...]:
    """The index of the largest block that begins at flat position `start` and has at most `limit` entries."""
    index: list[Any] = []
    for axis in range(len(shape)):
        inner = math.prod(shape[axis + 1 :])
        position, start = divmod(start, inner)
        if start == 0 and inner <= limit:
            break
        index.append(position)
    return (*index, slice(position, position + limit // inner))


def read_batch(y_true: Any, y_pred: Any, sample_weight: Any, mask: Any, class_axis: int | None) -> Batch:
    """Line up one label a row with its prediction. Shapes alone decide how; values are checked later."""
    truth, pred = as_column(y_true, "y_true"), as_column(y_pred, "y_pred")
    if not truth.shape:
        truth, pred = truth[None], pred[None]
    elif truth.shape == (1,) and not pred.shape and class_axis is None:
        pred = pred[None]
    if truth.shape != pred.shape or class_axis is not None:
        truth, pred = _line_up(truth, pred, class_axis)
    elif truth.shape[1:] == (1,):
        truth, pred = truth.map(lambda values: values[:, 0]), pred.map(lambda values: values[:, 0])
    batch = Batch(truth.shape, truth, pred)
    if sample_weight is not None:
        batch.weight = batch.align(sample_weight, "sample_weight")
    if mask is not None:
        batch.mask = batch.align(mask, "mask")
    return batch


def _line_up(truth: Column, pred: Column, class_axis: int | None) -> tuple[Column, Column]:
    shapes = f"y_true has shape {truth.shape} and y_pred {pred.shape}"
    axes = len(pred.shape)
    if 0 in truth.shape and 0 in pred.shape[: len(truth.shape)]:
        return truth, truth
    if class_axis is not None and not (
        isinstance(class_axis, int | np.integer) and -axes <= class_axis < axes
    ):
        raise InputError(
            f"class_axis is {class_axis!r}, but {shapes}. Name the axis of y_pred that holds classes"
        )
    axis = (-1 if class_axis is None else int(class_axis)) % max(axes, 1)
    rows = pred.shape[:axis] + pred.shape[axis + 1 :]
    if class_axis is None and truth.shape == (*pred.shape, 1):
        return truth.map(lambda values: values.reshape(pred.shape)), pred
    per_class = axes > len(truth.shape) or 1 in truth.shape[1:]
    if class_axis is None and axes > 2 and per_class and pred.shape != (*truth.shape, 1):
        raise InputError(
            f"{shapes}. Say which axis of y_pred holds the classes, with class_axis=1 or class_axis=-1"
        )
    if (
        not rows
        or truth.shape not in (rows, (*rows, 1), (*rows[:axis], 1, *rows[axis:]))
        or not pred.shape[axis]
    ):
        raise InputError(
            f"{shapes}. Give y_pred the shape of y_true, or one more axis for per-class scores"
            + ("" if class_axis is None else f" at class_axis={class_axis}")
        )
    if truth.shape != rows:
        truth = truth.map(lambda values: values.reshape(rows))
    if pred.shape[axis] == 1:
        return truth, pred.map(lambda values: values.reshape(rows))
    if axis == axes - 1:
        return truth, pred
    return truth, pred.map(lambda values: move_last(values, axis))
