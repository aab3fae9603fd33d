"""Compiles kernels on first use, so that importing fourfold does not import numba."""

import contextlib
import re
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fourfold._locks import new_lock

Function = TypeVar("Function", bound=Callable[..., Any])

_ARGUMENT = re.compile(r"(const )?(strided )?(\w+)(\[[:,]+\])?")
_unregistered: list[tuple[Callable[..., Any], str]] = []
_compiling = new_lock()  # A child forked in the middle of a compilation would inherit numba's lock, held.


class Kernel(dict[Any, Callable[..., Any]]):
    """A serial loop that releases the GIL. Call it, or `kernel[dtypes]` if its signature has capitals.

    There is one dtype for each distinct capital, in the order of their first use. None for one makes its
    arguments None, and numba then drops the branches that test for that. A number makes its argument a tuple
    of so many zeros, whose length the compiler knows.
    """

    def __init__(self, function: Callable[..., Any], signature: str, allocates: bool) -> None:
        self.function, self.signature, self.allocates = function, signature, allocates
        self.stand_ins: dict[Any, Callable[..., Any]] = {}
        """By dtypes, what is used where there would otherwise be something to compile."""

    def __call__(self, *arguments: Any) -> Any:
        return self[()](*arguments)

    def __missing__(self, dtypes: Any) -> Callable[..., Any]:
        if stand_in := self.stand_ins.get(dtypes):
            return stand_in
        with _compiling:
            if dtypes not in self:
                each = dtypes if isinstance(dtypes, tuple) else (dtypes,)
                names = [
                    str(dtype).lower() if dtype is None or type(dtype) is int else np.dtype(dtype).name
                    for dtype in each
                ]
                self[dtypes] = _compile(self.function, self.signature, names, self.allocates)
            return self[dtypes]

    def unchecked(self, *dtypes: Any) -> Callable[..., Any]:
        """The kernel without numba's check of its arguments' types, which takes longer than 256 rows do.

        The caller vouches for each array's dtype, axes and contiguity. It never calls back into Python.
        """
        compiled = self[dtypes]
        return getattr(compiled, "entry_point", compiled)

    def family(self, before: tuple[Any, ...] = (), after: tuple[Any, ...] = ()) -> "Family":
        return Family(self, before, after)


class Family(dict[Any, Callable[..., Any]]):
    """Unchecked kernels by the one dtype that is not known until a batch is half read."""

    def __init__(self, kernel: Kernel, before: tuple[Any, ...], after: tuple[Any, ...]) -> None:
        self.kernel, self.before, self.after = kernel, before, after

    def __missing__(self, dtype: Any) -> Callable[..., Any]:
        self[dtype] = compiled = self.kernel.unchecked(*self.before, dtype, *self.after)
        return compiled


def kernel(signature: str, *, allocates: bool = True) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel's arguments, as in `"const T[:,:], int64, float64[:], U[:]"`.

    Arrays are C-contiguous, unless they are `strided`. A `const` one may be read-only, as Arrow's are. A
    kernel that `allocates` no array counts no references, which shortens both its loops and the call.
    """
    return lambda function: Kernel(function, signature, allocates)


def helper(function: Function) -> Function:
    """Let kernels call a function. Keep it in their file: numba's cache notices edits to no other."""
    _unregistered.append((function, "always"))
    return function


def generic_helper(function: Function) -> Function:
    """A `helper` that is compiled apart, so that it may have loops, and arguments that are None."""
    _unregistered.append((function, "never"))
    return function


def _compile(function: Any, signature: str, generics: list[str], allocates: bool) -> Callable[..., Any]:
    import numba.extending

    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)  # type: ignore[no-any-return]
    while _unregistered:
        called, inline = _unregistered.pop()
        numba.extending.register_jitable(inline=inline, error_model="numpy")(called)
    parsed = _ARGUMENT.findall(signature)
    capitals = dict(
        zip(dict.fromkeys(name for *_, name, _ in parsed if name.isupper()), generics, strict=False)
    )
    arguments = []
    for const, strided, name, axes in parsed:
        name = capitals.get(name, name)
        element = (
            numba.types.UniTuple(numba.int64, int(name)) if name.isdigit() else getattr(numba.types, name)
        )
        if axes and element is not numba.types.none:
            element = numba.types.Array(
                element, axes.count(":"), "A" if strided else "C", readonly=bool(const)
            )
        arguments.append(element)

    # Processes that cache different signatures under one name can corrupt it, so each gets its own.
    named = types.FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = "_".join([function.__name__, *capitals.values()])
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": allocates}
    try:
        compiled = numba.njit(cache=True, **options)(named)
        _compile_through_cache(compiled, tuple(arguments))
    except Exception:  # No writable directory, a full disk, or a cache that stays unreadable.
        compiled = numba.njit(**options)(named)
        compiled.compile(tuple(arguments))
    compiled.disable_compile()
    compiled.entry_point = compiled.overloads[tuple(arguments)].entry_point
    return compiled  # type: ignore[no-any-return]


def _compile_through_cache(compiled: Any, arguments: tuple[Any, ...]) -> None:
    """numba runs whatever machine code its cache holds, so keep a checksum beside it."""
    folder = Path(compiled.stats.cache_path)
    stem = f"{compiled.__module__.rpartition('.')[2]}.{compiled.py_func.__qualname__}"
    seal = folder / f"{stem}.crc"

    def files() -> list[Path]:
        return sorted(folder.glob(f"{stem}-*.nb[ci]"))

    def checksum() -> bytes:
        return b"%d" % zlib.crc32(b"".join(path.read_bytes() for path in files()))

    if not seal.exists() or seal.read_bytes() != checksum():
        for path in files():
            path.unlink(missing_ok=True)
    compiled.compile(arguments)
    if compiled.stats.cache_misses:
        with contextlib.suppress(OSError):
            seal.write_bytes(checksum())
