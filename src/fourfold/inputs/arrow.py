"""Arrow columns. They are read through their buffers, because pyarrow's `to_numpy` imports pandas."""

import sys
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.inputs.column import Column, from_codes, from_objects
from fourfold.kernels.threads import share_out


def from_arrow(data: Any, argument: str) -> Column:
    arrow = sys.modules["pyarrow"]
    if isinstance(data, arrow.Scalar):
        return from_objects(np.array(data.as_py(), object), argument)
    if not isinstance(data, arrow.Array | arrow.ChunkedArray):  # A table of per-class scores.
        array = np.asarray(data)
        return from_objects(array, argument) if array.dtype == object else Column(array)
    if not len(data):
        return Column(np.empty(0, np.int64))
    kind = data.type
    absent = _values(data.is_null()) if data.null_count else None
    if arrow.types.is_integer(kind) or arrow.types.is_floating(kind) or arrow.types.is_boolean(kind):
        return Column(_values(data), None, absent)
    if arrow.types.is_timestamp(kind):
        return Column(_values(data.cast(arrow.int64())).view(f"M8[{kind.unit}]"), None, absent)
    if arrow.types.is_dictionary(kind) or kind in (arrow.string(), arrow.large_string(), arrow.string_view()):
        chunks = [chunk for part in share_out(_encoder(data), len(data), 8) for chunk in _chunks(part)]
        if not any(chunk.dictionary.null_count for chunk in chunks):  # Arrow cannot unify those.
            whole = chunks[0] if len(chunks) == 1 else arrow.concat_arrays(chunks)
            codes = _values(whole.indices)
            codes = codes if absent is None else np.where(absent, 0, codes)
            return from_codes(codes, whole.dictionary.to_pylist(), absent)
    elif absent is None and hasattr(kind, "value_field"):  # A list of scores in each row.
        lists = data.combine_chunks() if isinstance(data, arrow.ChunkedArray) else data
        if hasattr(lists, "value_lengths") and np.ptp(_values(lists.value_lengths())) == 0:
            return from_arrow(lists.flatten(), argument).map(lambda cells: cells.reshape(len(data), -1))
    return from_objects(np.fromiter(data.to_pylist(), object, len(data)), argument)


def _encoder(data: Any) -> Any:
    return lambda start, stop: data.slice(start, stop - start).dictionary_encode()


def _chunks(data: Any) -> list[Any]:
    return [chunk for chunk in getattr(data, "chunks", [data]) if len(chunk)]


def _values(data: Any) -> Array:
    """Numbers or booleans, with anything at all where they are null."""
    parts = []
    for chunk in _chunks(data):
        name, buffer, start = str(chunk.type), chunk.buffers()[1], chunk.offset
        if name == "bool":
            bits = np.frombuffer(buffer, np.uint8)[start // 8 :]
            parts.append(
                np.unpackbits(bits, count=start % 8 + len(chunk), bitorder="little")[start % 8 :].view(bool)
            )
        else:
            dtype = np.dtype({"halffloat": "float16", "float": "float32"}.get(name, name))
            parts.append(np.frombuffer(buffer, dtype, len(chunk), start * dtype.itemsize))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
