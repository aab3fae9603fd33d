"""A query that DuckDB runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fourfold._errors import InputError, needs_extra
from fourfold.tables.sources.streams import blamed

# A query downloads an extension only if it says INSTALL, and sees none of this program's variables.
_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}


@contextmanager
def open_query(query: str) -> Iterator[Any]:
    """The relation of the last statement. Those before it are run first."""
    with needs_extra("sql"):
        import duckdb

    with duckdb.connect(config=_SETTINGS) as connection:
        with blamed("the query", duckdb.Error):
            connection.execute("SET enable_progress_bar = false")  # It would draw on standard output.
            relation = connection.sql(query) if query.strip() else None
        if relation is None:
            raise InputError("the query gives no rows to count; end it with a SELECT")
        yield relation
