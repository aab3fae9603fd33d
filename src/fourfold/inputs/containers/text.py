"""Columns of text, encoded in their own buffers, so that only the distinct strings become objects."""

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_int64, c_void_p
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array
from fourfold.inputs.containers.column import Column, column_of, from_objects
from fourfold.kernels.strings import StringIndex
from fourfold.kernels.threads import share_out

LONG = 4096
"""Fewer rows do not repay the kernel's setting up, let alone its compilation."""
_FEW = 64
_LATELY: dict[tuple[Any, str], tuple[Array, list[str]]] = {}
"""By dtype and argument, the few strings that short columns have had, sorted. They spare making objects."""


class _Chunk(NamedTuple):
    places: Array
    """One more offset than there are rows, or Arrow's views as a matrix."""
    buffers: list[Array]
    """The bytes that `places` refers to. For views, the first is the views themselves."""


def from_unicode(array: Array, argument: str) -> "Array | Column":
    """Read a NumPy array of dtype "U"."""
    if array.size >= LONG and array.itemsize:
        return _from_long_unicode(array)
    if array.ndim != 1 or len(array) < _FEW:
        return from_objects(array, argument)
    known, names = _LATELY.get(key := (array.dtype, argument), (array, []))
    if names and known.take(codes := known.searchsorted(array), mode="clip").tobytes() == array.tobytes():
        return Column(codes, names)
    column = column_of(from_objects(array, argument))
    if len(names := sorted({*names, *(column.names or ())})) > _FEW or len(_LATELY) > _FEW:
        _LATELY.clear()
    else:
        _LATELY[key] = np.array(names, array.dtype), names
    return column


def _from_long_unicode(array: Array) -> Column:
    flat, width = np.ascontiguousarray(array).reshape(-1), array.itemsize
    memory, codes = flat.view(np.uint8), np.empty(len(flat), np.int32)

    def fill(index: StringIndex, start: int, stop: int) -> None:
        for at in range(start, stop, 1 << 16):  # So that the offsets stay in the cache.
            end = min(at + (1 << 16), stop)
            index.add(np.arange(at * width, end * width + 1, width), [0, len(memory)], None, codes[at:end])

    return Column(codes.reshape(array.shape), flat[_indexed(memory, codes, fill).bounds[0] // width].tolist())


def from_stream(data: Any, kind: str, absent: "Array | None", argument: str) -> Column:
    """Read text of an Arrow type `kind` through Arrow's C interface, which Polars has without pyarrow."""
    capsule = data.__arrow_c_stream__()
    stream = _capsule_pointer(capsule, b"arrow_array_stream")
    arrays: list[_ArrowArray] = []
    try:
        while True:
            arrays.append(array := _ArrowArray())
            if stream.contents.get_next(stream, ctypes.byref(array)):
                raise InputError(f"{argument} could not be read as Arrow data. Pass a list or a NumPy array")
            if not array.release:
                break
        chunks = [_chunk(array, kind) for array in arrays if array.length]
        codes, memory, (starts, stops) = _encode(chunks, absent)
        text = memory.data
        names = [str(text[a:b], "utf-8") for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return Column(codes, names or [None], absent)
    finally:
        for array in arrays:
            if array.release:
                array.release(ctypes.byref(array))


class _ArrowArray(ctypes.Structure):
    _fields_ = (
        *[(name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")],
        ("buffers", ctypes.POINTER(c_void_p)),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", ctypes.CFUNCTYPE(None, c_void_p)),
        ("private_data", c_void_p),
    )


class _ArrowStream(ctypes.Structure):
    _fields_ = (("get_schema", c_void_p), ("get_next", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)))


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrowStream), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_ANY_BYTES = ctypes.c_uint8 * (2 ** (8 * ctypes.sizeof(c_void_p) - 2))  # ctypes makes a class of each length.


def _at(address: int, size: int) -> Array:
    return np.frombuffer(_ANY_BYTES.from_address(address or 0), np.uint8, size)


def _chunk(array: _ArrowArray, kind: str) -> _Chunk:
    rows, first, addresses = array.length, array.offset, array.buffers[: array.n_buffers]
    if kind == "string_view":
        views = _at(addresses[1] + 16 * first, 16 * rows)
        sizes = _at(addresses[-1], 8 * len(addresses[2:-1])).view(np.int64).tolist() if addresses[3:] else []
        return _Chunk(views.view(np.int32).reshape(-1, 4), [views, *map(_at, addresses[2:-1], sizes)])
    width = 4 if kind == "string" else 8
    offsets = _at(addresses[1] + width * first, width * (rows + 1)).view(f"i{width}")
    text = _at(addresses[2], offsets[-1]) if offsets[-1] else np.empty(0, np.uint8)
    return _Chunk(offsets, [text if len(text) >= 8 else np.pad(text, (0, 8))])


def _encode(chunks: list[_Chunk], absent: "Array | None") -> tuple[Array, Array, tuple[Array, Array]]:
    """The codes, memory that spans all the buffers, and the bounds in it of each distinct string."""
    spans = [[(buffer.ctypes.data, len(buffer)) for buffer in chunk.buffers] for chunk in chunks]
    used = [(address, address + size) for each in spans for address, size in each if size]
    low, high = min(used)[0], max(stop for _, stop in used)
    memory = _at(low, high - low)  # Only the buffers within it are ever read.
    edges = [0, *accumulate(len(chunk.places) - (chunk.places.ndim == 1) for chunk in chunks)]
    codes = np.empty(edges[-1], np.int32)

    def fill(index: StringIndex, start: int, stop: int) -> None:
        for (places, _), each, edge, end in zip(chunks, spans, edges, edges[1:], strict=False):
            first, last = max(start, edge) - edge, min(stop, end) - edge
            if first < last:
                bases, rows = [address - low for address, _ in each], slice(edge + first, edge + last)
                if places.ndim == 1:
                    bases.append(bases[0] + each[0][1])
                else:
                    bases[0] += 16 * first
                gaps = None if absent is None else absent[rows]
                index.add(places[first : last + 1], bases, gaps, codes[rows])

    return codes, memory, _indexed(memory, codes, fill).bounds


def _indexed(memory: Array, codes: Array, fill: Callable[[StringIndex, int, int], None]) -> StringIndex:
    """Each thread fills its share of `codes` through an index of its own. Those are then made one."""

    def work(start: int, stop: int) -> tuple[StringIndex, Array]:
        fill(index := StringIndex(memory), start, stop)
        return index, codes[start:stop]

    (index, _), *others = share_out(work, len(codes), 4)
    for other in others:
        index.absorb(*other)
    return index
