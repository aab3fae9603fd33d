"""Arrow columns. They are read through their buffers, because pyarrow's `to_numpy` imports pandas."""

import sys
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.inputs.containers.column import Column, from_codes, from_objects, stack
from fourfold.kernels.threads import share_out


def from_arrow(data: Any, argument: str) -> Column:
    arrow = sys.modules["pyarrow"]
    if isinstance(data, arrow.Scalar):
        return from_arrow(arrow.repeat(data, 1), argument).map(lambda values: values[0, ...])
    if not len(data):
        return Column(np.empty(0, np.int64))
    if isinstance(data, arrow.Table | arrow.RecordBatch):
        return stack([from_arrow(column, argument) for column in data.columns], 1, argument)
    kind, types = data.type, arrow.types
    absent = _values(data.is_null()) if data.null_count else None
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return Column(_values(data), None, absent)
    if types.is_timestamp(kind):
        return Column(_values(data.cast(arrow.int64())).view(f"M8[{kind.unit}]"), None, absent)
    if types.is_dictionary(kind) or _is_text(data):
        return _from_dictionary(data, absent, argument)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):  # Rows of scores.
        lists = arrow.concat_arrays(_chunks(data)) if len(_chunks(data)) > 1 else _chunks(data)[0]
        present = slice(None) if absent is None else ~absent
        lengths = _values(lists.value_lengths())[present]
        if len(lengths) and lengths.min() == lengths.max() > 0:
            rows = from_arrow(lists.flatten(), argument).map(lambda cells: cells.reshape(len(lengths), -1))
            if absent is None:
                return rows
            rows = rows.map(lambda cells: cells[np.cumsum(~absent) - 1])
            return rows.without(np.broadcast_to(absent[:, None], rows.shape))
    return _from_objects(data.to_pylist(), argument)


def _from_dictionary(data: Any, absent: "Array | None", argument: str) -> Column:
    arrow = sys.modules["pyarrow"]
    parts = share_out(lambda start, stop: data.slice(start, stop - start).dictionary_encode(), len(data), 8)
    chunks = [chunk for part in parts for chunk in _chunks(part)]
    try:
        whole = chunks[0] if len(chunks) == 1 else arrow.concat_arrays(chunks)
    except arrow.ArrowException:  # Their dictionaries hold nulls, or together outgrow the type of the codes.
        return from_arrow(arrow.chunked_array([chunk.dictionary_decode() for chunk in chunks]), argument)
    names = whole.dictionary

    def entries(used: Any) -> Column:
        if not _is_text(names):
            return from_arrow(names, argument).map(lambda values: values if used is None else values[used])
        return _from_objects(
            names.to_pylist() if used is None else [names[i].as_py() for i in used], argument
        )

    return from_codes(_values(whole.indices), len(names), entries, absent)


def _from_objects(items: list[Any], argument: str) -> Column:
    return from_objects(np.fromiter(items, object, len(items)), argument)


def _is_text(data: Any) -> bool:
    return str(data.type) in ("string", "large_string", "string_view")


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
