"""Splits a large batch over threads.

numba's own parallelism kills forked workers and changes torch's thread count. These threads live for one
call, so a fork has no pool to inherit.
"""

import operator
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_VALUES_PER_THREAD = 1 << 19  # Fewer do not repay the start of a thread.
_limit: int | None = None


def set_threads(n: int | None) -> None:
    """Use at most `n` threads for one large batch. `None` is the default: one a core, up to eight.

    >>> import fourfold as ff
    >>> ff.set_threads(1)
    >>> ff.set_threads(None)
    """
    global _limit
    if n is not None and (not hasattr(n, "__index__") or n < 1):
        raise ValueError(f"n must be a whole number of threads, 1 or more, or None; got {n!r}")
    _limit = None if n is None else operator.index(n)


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _limit or min(cores, 8)


def share_out(work: Callable[[int, int], Result], rows: int, values_per_row: int = 1) -> list[Result]:
    """Call `work(start, stop)` on consecutive ranges that cover `rows`. The earliest range's error wins."""
    n = min(rows * values_per_row // _VALUES_PER_THREAD, rows)
    if n < 2 or (n := min(n, available_threads())) < 2:
        return [work(0, rows)]
    outcomes: list[Any] = [None] * n

    def run(i: int) -> None:
        try:
            outcomes[i] = work(rows * i // n, rows * (i + 1) // n)
        except Exception as error:
            outcomes[i] = error

    threads = []
    try:
        for i in range(1, n):
            thread = threading.Thread(target=run, args=(i,), name="fourfold")
            try:
                thread.start()
                threads.append(thread)
            except RuntimeError:  # The system allows no more threads, or Python is shutting down.
                run(i)
        run(0)
    finally:
        for thread in threads:
            thread.join()
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes
