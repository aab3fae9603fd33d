"""A batch: the arguments of one update, lined up row by row but not copied."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array, Label
from fourfold.inputs.containers.adapters import as_column
from fourfold.inputs.containers.column import Column
from fourfold.inputs.containers.tensors import move_last, to_numpy
from fourfold.inputs.rows import Rows
from fourfold.kernels.counting import order_by_group

CHUNK_ROWS = 1 << 16
CHUNK_VALUES = 1 << 21


@dataclass(slots=True)
class Batch:
    """Every column starts with the axes in `shape`. One more axis, if any, runs over the classes."""

    shape: tuple[int, ...]
    truth: Column
    pred: Column
    weight: Column | None = None
    mask: Column | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    """What the wrappers read from `by=` and `time=`."""
    index: "Array | None" = None
    """The flat positions of the rows that belong to this batch; None for all."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.index is None else len(self.index)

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

    def chunks(
        self, start: int, stop: int, limit: int = CHUNK_ROWS, values: int = CHUNK_VALUES
    ) -> Iterator[Rows]:
        """Rows `start` to `stop`, a bounded number at a time, so that conversions stay in the cache."""
        limit = max(1, min(limit, values // max(self.columns, 1)))
        first = start
        while start < stop:
            # Labels are discovered on a slow path, so the first chunk is never a long one.
            size = min(stop - start, limit if start > first else min(limit, CHUNK_ROWS))
            rows = self._rows(start, size)
            start += rows.size
            yield rows

    def flat(self, column: Column) -> Rows:
        """A whole aligned column as the `truth` of flat rows, to be checked like one."""
        return Batch(self.shape, column, column, index=self.index)._rows(0, self.size)

    def live(self, ignore: Label | None) -> "Batch":
        """The batch without the rows that are masked out or ignored."""
        if (self.mask is None and ignore is None) or not self.size:
            return self
        kept = []
        for rows in Batch(self.shape, self.truth, self.truth, None, self.mask, index=self.index).chunks(
            0, self.size
        ):
            if (keep := rows.live(ignore)) is None:
                return self
            kept.append(keep if keep.ndim == 1 else keep.any(-1))
        positions = np.flatnonzero(np.concatenate(kept))
        return self if len(positions) == self.size else self.take(positions)

    def take(self, positions: Array) -> "Batch":
        """Some of the rows. Nothing is gathered until it is read."""
        index = positions if self.index is None else self.index[positions]
        return Batch(self.shape, self.truth, self.pred, self.weight, self.mask, self.keys, index)

    def split(self, groups: Array, n: int) -> list["Batch"]:
        """One batch for each of `n` groups, given the group of every row as an int64 from 0 to n - 1."""
        if n == 1:
            return [self]
        sizes = np.bincount(groups, minlength=n)
        ends, order = np.cumsum(sizes) - sizes, np.empty(len(groups), np.int64)
        order_by_group(groups, ends, order)
        return [
            self.take(order[end - size : end])
            for end, size in zip(ends.tolist(), sizes.tolist(), strict=True)
        ]

    def _rows(self, start: int, size: int) -> Rows:
        """Up to `size` rows from `start`: fewer where that makes them one block of the arrays."""
        axes = len(self.shape)
        origin: Any = start
        if self.index is not None:
            origin = self.index[start : start + size]
            where: Any = origin if axes == 1 else np.unravel_index(origin, self.shape)
        else:
            where = slice(start, start + size) if axes == 1 else _block(self.shape, start, size)

        def cut(values: Any) -> Any:
            part = values[where]
            return part if axes == 1 else part.reshape(-1, *values.shape[axes:])

        def fetch(values: Any) -> Array:
            return to_numpy(cut(values))

        return Rows(
            self.truth.map(fetch),
            self.pred.map(fetch if type(self.pred.values) is np.ndarray or self.pred is self.truth else cut),
            self.weight and self.weight.map(fetch),
            self.mask and self.mask.map(fetch),
            self.shape,
            origin,
        )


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
        truth, pred = truth.map(lambda values: values[None]), pred.map(lambda values: values[None])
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
