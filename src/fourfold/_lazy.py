"""Public names whose modules load on first use, so that a process starts with only what it needs."""

import importlib
import os
import threading
from collections.abc import Callable
from typing import Any

# Threads that enter a package by different modules can deadlock on Python's own locks, one for each module.
_importing = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


def lazy_names(
    namespace: dict[str, Any], **modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module, given the module that holds each further name."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        with _importing:
            namespace[name] = getattr(importlib.import_module(modules[name]), name)
        return namespace[name]

    return load, lambda: sorted({*namespace, *modules})
