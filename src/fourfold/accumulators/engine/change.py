"""Changes that are whole or absent, also under Ctrl-C and across a fork."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any


class Change(list[Callable[[], object]]):
    """Steps that cannot fail, and that are written in C: assignments, and NumPy's methods.

    Python raises `KeyboardInterrupt` only between its own instructions, and `commit` runs none.
    """

    def do(self, function: Callable[..., object], *arguments: Any) -> None:
        self.append(partial(function, *arguments))

    def set(self, owner: object, **values: Any) -> "Change":
        for name, value in values.items():
            self.append(partial(setattr, owner, name, value))
        return self

    def commit(self) -> None:
        deque(map(call, self), 0)


_locks: set["weakref.ref[Any]"] = set()
_held_for_fork = threading.local()


def new_lock() -> threading.RLock:
    """A lock that a fork waits for, so that the child inherits neither half a change nor a dead holder."""
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def _before_fork() -> None:
    held = _held_for_fork.locks = {}
    while waiting := [lock for ref in list(_locks) if (lock := ref()) is not None and id(lock) not in held]:
        for lock in waiting:
            if not lock.acquire(timeout=0.1):  # Its holder may be waiting for one of ours.
                _after_fork()
                lock.acquire()
            held[id(lock)] = lock


def _after_fork() -> None:
    while _held_for_fork.locks:
        _held_for_fork.locks.popitem()[1].release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
