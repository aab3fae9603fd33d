"""Public names whose modules load on first use, so that a process starts with only what it needs."""

import importlib
from collections.abc import Callable
from typing import Any

from fourfold._locks import new_lock

# Threads that enter a package by different modules can deadlock on Python's own locks, one for each module.
_importing = new_lock()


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
