"""One argument of a batch, in the single form that the rest of the package reads."""

from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # NumPy has none; the bits are widened a chunk at a time.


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

    def item(self, index: Any) -> Any:
        """One entry, as the caller would write it."""
        if self.absent is not None and self.absent[index]:
            return None
        value = self.values[index].item()
        return value if self.names is None else self.names[value]


def from_codes(codes: Array, names: list[Any], absent: "Array | None" = None) -> Column:
    """A dictionary-encoded column. Names that mean "missing" become absent entries."""
    nulls = [is_null(name) for name in names]
    if any(nulls):
        absent = np.array(nulls)[codes] if absent is None else absent | np.array(nulls)[codes]
    return Column(codes, names or [None], absent)


def from_objects(array: Array, argument: str) -> Column:
    """Read an array of Python objects or strings."""
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    numeric = {kind for kind in kinds if issubclass(kind, Real | Decimal | np.bool_)}
    if all(kind.__name__ in _NULL_TYPES for kind in kinds - numeric):
        present = np.array([type(item) in numeric for item in items], bool)
        numbers = np.array([float(x) if type(x) is Decimal else x for x in items if type(x) in numeric])
        if numbers.dtype.kind != "O":
            values = np.zeros(len(items), numbers.dtype)
            values[present] = numbers
            return Column(values.reshape(array.shape), None, ~present.reshape(array.shape))
    if kinds & {list, tuple, np.ndarray}:
        return _from_nested(array, items, argument)
    try:
        index = {name: code for code, name in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise InputError(f"{argument} must hold numbers or strings ({error}). Convert it first") from None
    codes = np.fromiter(map(index.__getitem__, items), np.int64, len(items))
    return from_codes(codes.reshape(array.shape), list(index))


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
