"""Turns other libraries' arrays into columns, without importing them and mostly without copying."""

import sys
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array
from fourfold.inputs.arrow import from_arrow
from fourfold.inputs.column import Column, from_codes, from_objects
from fourfold.inputs.tensors import from_jax, from_torch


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
    column = (
        from_objects(np.asarray(array), argument) if array.dtype.kind in "OUST" else Column(np.asarray(array))
    )
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        masked = np.ma.getmaskarray(array)
        column.absent = masked if column.absent is None else masked | column.absent
    return column


def _from_python(data: Any, argument: str) -> Column:
    if isinstance(data, Iterator | Mapping | Set) or hasattr(data, "toarray"):
        raise InputError(f"{argument} is a {type(data).__name__}. Pass a list or a dense array")
    if isinstance(data, list | tuple) and data and hasattr(data[0], "detach"):
        data = [item.tolist() if hasattr(item, "detach") else item for item in data]
    try:
        array = np.asarray(data)
    except ValueError:  # Ragged.
        array = np.fromiter(data, object, len(data))
    if array.dtype.kind in "US":  # NumPy has turned any 1 among strings into "1", and NaN into "nan".
        array = np.array(data, object)
    return _from_numpy(array, argument)


def _from_pandas(data: Any, argument: str) -> Column:
    dtype = getattr(data, "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype):  # A frame, a scalar or a plain column.
        return _from_numpy(np.asarray(data), argument)
    array = getattr(data, "array", data)
    if dtype.name == "category":
        return from_codes(np.maximum(array.codes, 0), array.categories.tolist(), array.codes < 0)
    if getattr(dtype, "storage", None) == "pyarrow":
        return from_arrow(array.__arrow_array__(), argument)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return Column(array.to_numpy(dtype.numpy_dtype, na_value=0), None, array.isna())
    return _from_numpy(np.asarray(array, object), argument)


def _from_polars(data: Any, argument: str) -> Column:
    polars = sys.modules["polars"]
    if not isinstance(data, polars.Series):
        return _from_numpy(np.asarray(data), argument)
    absent = data.is_null().to_numpy() if data.null_count() else None
    if data.dtype in (polars.String, polars.Categorical, polars.Enum):
        text = data.cast(polars.String)
        names = text.unique().drop_nulls()
        return Column(
            text.cast(polars.Enum(names)).to_physical().fill_null(0).to_numpy(), [*names, None], absent
        )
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
