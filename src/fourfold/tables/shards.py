"""What every reader is asked for, and what it yields."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from fourfold._errors import InputError

Wanted = Mapping[str, bool]
"""The columns to read, each with whether it holds only numbers. The others keep their spelling."""

Locate = Callable[[int], str]
"""Says where a row is, as in "a.csv, line 7"."""


class RawRows(NamedTuple):
    """Some rows of a shard as Arrow arrays, before any cell is read as a label or a number."""

    columns: dict[str, Any]
    rows: int
    locate: Locate
    decimal: str = "."
    borrowed: bool = False
    """Whether the source may write its next rows into the same memory."""


class NoColumn(InputError):
    """A table lacks a wanted column."""

    name = ""


class Shard(Protocol):
    """Rows that one worker reads. They can be read more than once."""

    def read(self, wanted: Wanted) -> Iterator[RawRows]: ...


def listing(values: Sequence[object], most: int = 50) -> str:
    """Names or labels for a message, cut short if there are many."""
    shown = ", ".join(repr(value[:60] if isinstance(value, str) else value) for value in values[:most])
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown
