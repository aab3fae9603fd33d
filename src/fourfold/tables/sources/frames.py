"""A pandas, Polars or Arrow table in memory as a shard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fourfold._errors import InputError
from fourfold.tables.cells import is_list
from fourfold.tables.formats.columnar import raw_rows, stored_names
from fourfold.tables.shards import RawRows, Wanted, find_columns


@dataclass(frozen=True)
class Frame:
    """Rows in memory as a shard. `first_row` is their position in the table that `name` stands for."""

    name: str
    table: Any
    first_row: int = 0

    def read(self, wanted: Wanted) -> Iterator[RawRows]:
        return raw_rows(
            [self.table], self.name, stored_names(self.table.schema, self.name, wanted), self.first_row
        )


def is_frame(source: object) -> bool:
    library = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    return bool(library & {"pandas", "polars", "pyarrow"}) and len(getattr(source, "shape", ())) == 2


def to_arrow(frame: Any, name: str, wanted: Wanted) -> Any:
    """The wanted columns of a pandas, Polars or Arrow table."""
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    header = list(map(str, frame.schema.names if is_arrow else frame.columns))
    levels = getattr(getattr(frame, "index", None), "names", ())  # pandas' index counts as columns.
    levels = [level for level in levels if level in wanted and level not in header]
    header += levels
    columns = {}
    for column, position in find_columns(wanted, header, name).items():
        if is_arrow:
            columns[column] = frame.column(position)
        elif hasattr(frame, "to_series"):
            columns[column] = frame.to_series(position).to_arrow()
        else:
            series = frame.index.get_level_values(column) if column in levels else frame.iloc[:, position]
            columns[column] = _from_pandas(series, f"{name}: column {column!r}")
    return pa.table(columns)


def _from_pandas(series: Any, place: str) -> Any:
    if str(getattr(series.dtype, "categories", series).dtype).startswith(("period", "interval")):
        series = series.astype("string")  # Arrow would hold their inner numbers, which make poor keys.
    elif hasattr(series.array, "to_dense"):
        series = series.array.to_dense()
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"{place} mixes types; give it one ({error})") from None
    numbers = is_list(column) and pa.types.is_integer(column.type.value_type)
    if numbers and any(isinstance(row, set) for row in series):  # As a list, {0, 1} is a row of indicators.
        raise InputError(f"{place} holds sets of integers; pass them to update, or use strings")
    return column
