"""The errors that fourfold raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A batch, file or argument was refused. The accumulator is unchanged."""

    __module__ = "fourfold"


class MergeError(ValueError):
    """Two accumulators cannot be merged. Both are unchanged."""

    __module__ = "fourfold"


class StateError(ValueError):
    """A saved state is damaged, or comes from a newer release."""

    __module__ = "fourfold"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional library, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None or error.name.startswith("fourfold"):
            raise
        raise ModuleNotFoundError(
            f"this needs {error.name.partition('.')[0]}, which is not installed. Install fourfold's "
            f"'{extra}' extra: pip install \".[{extra}]\" in a clone of fourfold"
        ) from error
