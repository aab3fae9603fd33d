"""One argument of a batch, in the single form that the rest of the package reads."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # NumPy has none; the bits are widened a chunk at a time.
_BLOCK = 1 << 16


@dataclass(slots=True)
class Column:
    """An array of any shape, whose values are not yet checked."""

    values: Any
    """Numbers, or positions in `names`. A NumPy array, or a tensor that is still on its device."""
    names: list[Any] | None = None
    """The distinct values, where they are not numbers. Some may be unused."""
    absent: "Array | None" = None
    """True at nulls and masked entries. NaN is not marked here."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def map(self, rearrange: Any) -> "Column":
        """The column after indexing, reshaping or any other function that only moves entries."""
        return Column(
            rearrange(self.values), self.names, None if self.absent is None else rearrange(self.absent)
        )

    def missing(self) -> "Array | None":
        """True at nulls and NaN; None if there are none. The values must be on the host."""
        gaps = self.absent
        # min() finds a NaN without allocating.
        if self.values.dtype.kind == "f" and self.values.size and np.isnan(self.values.min()):
            gaps = np.isnan(self.values) if gaps is None else gaps | np.isnan(self.values)
        return gaps if gaps is not None and gaps.any() else None

    def without(self, absent: "Array | None") -> "Column":
        """The column with more entries absent."""
        if absent is None:
            return self
        return Column(self.values, self.names, absent if self.absent is None else absent | self.absent)

    def objects(self) -> Array:
        """The entries as Python objects, with None for those that are absent."""
        entries = np.fromiter(
            self.values.flat if self.names is None else map(self.names.__getitem__, self.values.flat), object
        )
        if self.absent is not None:
            entries[self.absent.ravel()] = None
        return entries.reshape(self.shape)

    def item(self, index: Any) -> Any:
        """One entry, as the caller would write it."""
        if self.absent is not None and self.absent[index]:
            return None
        value = self.values[index].item()
        return value if self.names is None else self.names[value]


def from_codes(codes: Array, size: int, entries: Callable[[Any], Column], absent: "Array | None") -> Column:
    """A column of positions in a dictionary of `size` entries, which may repeat or be null.

    `entries` reads those at an array of positions, or all for None.
    """
    if not size:
        return Column(np.zeros(codes.shape), None, np.ones(codes.shape, bool))
    used = None
    if absent is not None:
        codes = np.where(absent, 0, codes)
    if size > codes.size:  # A slice of a frame keeps all of the frame's categories.
        used, codes = np.unique(codes, return_inverse=True)
    dictionary = entries(used)
    if dictionary.absent is None and len(dictionary.names or ()) == len(dictionary.values):
        return Column(codes, [dictionary.item(i) for i in range(len(dictionary.values))], absent)
    return dictionary.map(lambda values: values[codes]).without(absent)


def from_objects(array: Array, argument: str) -> Column:
    """Read an array of Python objects or strings."""
    items: Any = array.reshape(-1)
    if array.dtype.kind != "U":
        items = items.tolist()
        kinds = set(map(type, items))
        if any(kind.__name__ in _NULL_TYPES or issubclass(kind, float | np.floating) for kind in kinds):
            items = [None if is_null(item) else item for item in items]
            kinds = set(map(type, items))
        if Decimal in kinds:
            items = [_from_decimal(item) if type(item) is Decimal else item for item in items]
            kinds = set(map(type, items))
        if kinds & {list, tuple, np.ndarray}:
            return _from_nested(array, items, argument)
        # What is missing has no say in the dtype: it must not widen float32, or round large integers.
        if all(kind is type(None) or issubclass(kind, Real | np.bool_) for kind in kinds):
            numbers = np.array([item for item in items if item is not None])
            if numbers.dtype.kind != "O":
                absent = np.array([item is None for item in items], bool).reshape(array.shape)
                values = np.zeros(array.shape, numbers.dtype)
                values[~absent] = numbers
                return Column(values, None, absent if absent.any() else None)
    index: dict[Any, int] = {}
    codes = np.empty(array.shape, np.int64)
    for start in range(0, len(items), _BLOCK):
        block = items[start : start + _BLOCK]
        block = block if isinstance(block, list) else block.tolist()
        try:
            for name in dict.fromkeys(block):
                index.setdefault(name, len(index))
        except TypeError as error:
            raise InputError(f"{argument} must hold numbers or strings ({error}). Convert it first") from None
        codes.reshape(-1)[start : start + _BLOCK] = list(map(index.__getitem__, block))
    return Column(codes, list(index) or [None], np.asarray(codes == index[None]) if None in index else None)


def _from_decimal(number: Decimal) -> int | float | None:
    if number.is_nan():
        return None
    return int(number) if abs(number) < 2**63 and number == int(number) else float(number)


def stack(columns: list[Column], axis: int, argument: str) -> Column:
    """Join columns on the host along a new axis: 0 for the rows of a list, 1 for the columns of a frame."""
    if all(column.names is None and column.shape == columns[0].shape for column in columns):
        absent = None
        if any(column.absent is not None for column in columns):
            absent = np.stack(
                [np.zeros(c.shape, bool) if c.absent is None else c.absent for c in columns], axis
            )
        dtypes = {c.values.dtype for c in columns if c.absent is None or not c.absent.all()}
        values = [column.values for column in columns]
        with np.errstate(invalid="ignore"):  # What is absent may be anything.
            whole = np.stack(values, axis, dtype=np.result_type(*dtypes or [bool]), casting="unsafe")
        return Column(whole, None, absent)
    parts = [column.objects() for column in columns]
    whole = np.stack(parts, axis) if axis else np.fromiter((part[()] for part in parts), object, len(parts))
    return from_objects(whole, argument)


def _from_nested(array: Array, items: list[Any], argument: str) -> Column:
    """Read entries that are themselves rows, such as a data frame's column of lists."""
    lengths = [len(item) if isinstance(item, list | tuple | np.ndarray) else None for item in items]
    width = next(length for length in lengths if length is not None)
    cells = np.full((len(items), width), None)
    for row, (item, length) in enumerate(zip(items, lengths, strict=True)):
        if length == width and np.ndim(item) == 1:
            cells[row] = list(item)
        elif length is not None or not is_null(item):
            raise InputError(
                f"{argument} is ragged: row {row} is not a flat row of {width} values like the first. "
                "Pad the rows to one length, and drop the padding with mask= or ignore="
            )
    return from_objects(cells.reshape(*array.shape, width), argument)


_NULL_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})


def is_null(value: Any) -> bool:
    return type(value).__name__ in _NULL_TYPES or (isinstance(value, float | np.floating) and value != value)
