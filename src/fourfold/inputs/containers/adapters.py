"""Turns other libraries' arrays into columns, without importing them and mostly without copying."""

import sys
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array
from fourfold.inputs.containers.arrow import from_arrow
from fourfold.inputs.containers.column import BFLOAT16, Column, from_codes, from_objects, stack
from fourfold.inputs.containers.tensors import from_jax, from_torch, to_numpy


def as_column(data: Any, argument: str) -> Column:
    """Read anything array-like, or a scalar. `argument` names it in errors."""
    if type(data) is Column:
        return data
    if isinstance(data, np.ndarray):
        return _from_numpy(data, argument)
    for kind in type(data).__mro__:
        if adapter := _ADAPTERS.get(kind.__module__.partition(".")[0]):
            return adapter(data, argument)
    return _from_python(data, argument)


def as_row(data: Any, argument: str) -> Column:
    """Read one event as a batch of one."""
    return as_column(data, argument).map(lambda values: values[None])


def _from_numpy(array: Array, argument: str) -> Column:
    plain = np.asarray(array)
    if plain.dtype.kind == "V" and plain.dtype.names not in (None, BFLOAT16.names):
        raise InputError(f"{argument} is a structured array. Pass one of its fields")
    column = from_objects(plain, argument) if plain.dtype.kind in "OUST" else Column(plain)
    return (
        column.without(np.ma.getmaskarray(array)) if plain is not array and np.ma.is_masked(array) else column
    )


def _from_python(data: Any, argument: str) -> Column:
    if isinstance(data, Iterator | Mapping | Set) or hasattr(data, "toarray"):
        raise InputError(f"{argument} is a {type(data).__name__}. Pass a list or a dense array")
    listed = isinstance(data, list | tuple)
    if listed and _holds_foreign_arrays(data):
        return stack([as_column(item, argument).map(to_numpy) for item in data], 0, argument)
    try:
        array = np.asarray(data)
    except ValueError:  # Ragged.
        array = np.fromiter(data, object, len(data))
    # NumPy turns any 1 among strings into "1", and a NaN makes float64 of everything beside it.
    if array.dtype.kind in "US" or (listed and array.dtype == np.float64 and np.isnan(array).any()):
        array = np.array(data, object)
    return _from_numpy(array, argument)


def _holds_foreign_arrays(data: Any) -> bool:
    """Whether a list holds tensors or masked arrays, of which NumPy would refuse some and unmask others."""
    kinds = set(map(type, data))
    if any(hasattr(kind, "detach") or hasattr(kind, "mask") for kind in kinds):
        return True
    return (
        bool(kinds & {list, tuple}) and isinstance(data[0], list | tuple) and _holds_foreign_arrays(data[0])
    )


def _from_pandas(data: Any, argument: str) -> Column:
    if getattr(data, "ndim", 0) == 2 and not all(isinstance(dtype, np.dtype) for dtype in data.dtypes):
        return stack([_from_pandas(column, argument) for _, column in data.items()], 1, argument)
    if getattr(data, "ndim", 0) != 1 or isinstance(dtype := data.dtype, np.dtype):
        return _from_numpy(np.asarray(data), argument)
    array = getattr(data, "array", data)
    if dtype.name == "category":
        names = array.categories

        def entries(used: Any) -> Column:
            return _from_pandas(names if used is None else names[used], argument)

        return from_codes(
            array.codes, len(names), entries, array.isna() if array.codes.min(initial=0) < 0 else None
        )
    if getattr(dtype, "storage", None) == "pyarrow":
        return from_arrow(array.__arrow_array__(), argument)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return Column(array.to_numpy(dtype.numpy_dtype, na_value=0), None, array.isna())
    return _from_numpy(np.asarray(array, object), argument)


def _from_polars(data: Any, argument: str) -> Column:
    polars = sys.modules["polars"]
    if isinstance(data, polars.DataFrame) and data.width:
        return stack([_from_polars(column, argument) for column in data], 1, argument)
    if not isinstance(data, polars.Series):
        raise InputError(f"{argument} is a {type(data).__name__} with no columns in memory. Pass a Series")
    absent = data.is_null().to_numpy() if data.null_count() else None
    if data.dtype in (polars.String, polars.Categorical, polars.Enum):
        text = data.cast(polars.String)
        names = text.unique().drop_nulls()
        return Column(
            text.cast(polars.Enum(names)).to_physical().fill_null(0).to_numpy(), [*names, None], absent
        )
    if str(data.dtype).endswith("Int128"):
        return from_objects(np.array(data.to_list(), object), argument)
    if absent is not None and data.dtype.is_integer():  # to_numpy would round them to floats.
        return Column(data.fill_null(0).to_numpy(), None, absent)
    return _from_numpy(data.to_numpy(), argument)


_ADAPTERS = {
    "torch": from_torch,
    "jax": from_jax,
    "jaxlib": from_jax,
    "pandas": _from_pandas,
    "polars": _from_polars,
    "pyarrow": from_arrow,
}


def _open(data: Any, argument: str) -> "Array | Column":
    column = as_column(data, argument)
    plain = column.names is None and column.absent is None and type(column.values) is np.ndarray
    return column.values if plain else column


class _Openers(dict[type, Callable[[Any, str], "Array | Column"]]):
    def __missing__(self, kind: type) -> Callable[[Any, str], "Array | Column"]:
        self[kind] = _open
        return _open


OPENERS = _Openers()
"""`OPENERS[type(data)](data, argument)` is `as_column`, but gives numbers with no gaps as a bare array."""
