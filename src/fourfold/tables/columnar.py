"""Typed columns: Parquet and Arrow files, and tables in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from fourfold._errors import InputError
from fourfold.tables.batches import Batch, Wanted, find_columns
from fourfold.tables.values import contiguous, is_list

_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**20
_LIST_ROWS = 2**12  # A list of per-class scores may be long.


@dataclass(frozen=True)
class Table:
    """Rows in memory as a shard. `first_row` is their position in the table that `name` stands for."""

    name: str
    table: Any
    first_row: int = 0

    def read(self, wanted: Wanted) -> Iterator[Batch]:
        return _batches([self.table], self.name, _names(self.table.schema, self.name, wanted), self.first_row)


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


def read_parquet(source: Any, name: str, wanted: Wanted, part: tuple[int, int]) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile  # Here, because a run on text files is lighter without it.

    layout = ParquetFile(source)
    names = _names(layout.schema_arrow, name, wanted)
    columns = list(dict.fromkeys(names.values()))
    types = {column: layout.schema_arrow.field(stored).type for column, stored in names.items()}
    # By default pyarrow holds on to every byte that it has read ahead, and reads a row group whole.
    file = ParquetFile(
        source,
        metadata=layout.metadata,
        pre_buffer=False,
        buffer_size=2**16,
        read_dictionary=[
            names[column] for column in wanted if not wanted[column] and not pa.types.is_nested(types[column])
        ],
        page_checksum_verification=True,
    )
    groups = _share(file.num_row_groups, part)
    first_row = sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
    size = _batch_rows(list(types.values()))
    if groups:
        yield from _batches(
            _checked(file.iter_batches(size, groups, columns, use_threads=False)), name, names, first_row
        )


def read_arrow(
    source: Any, name: str, wanted: Wanted, part: tuple[int, int], stream: bool
) -> Iterator[Batch]:
    if stream:
        reader = pa.ipc.open_stream(source)
        return _batches(_checked(reader), name, _names(reader.schema, name, wanted))
    schema = pa.ipc.open_file(source).schema
    names = _names(schema, name, wanted)
    fields = sorted(set(map(schema.get_field_index, names.values())))
    file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
    share = _share(file.num_record_batches, part)
    # The index of an Arrow file has no row counts, so a later part can only number its own rows.
    place = f"{name} from record batch {share.start} on" if share.start else name
    return _batches(_checked(map(file.get_batch, share)), place, names)


def _checked(tables: Iterable[Any]) -> Iterator[Any]:
    """pyarrow trusts the offsets in a file, so a damaged one could crash the process."""
    for table in tables:
        table.validate(full=True)
        yield table


def _names(schema: Any, name: str, wanted: Wanted) -> dict[str, str]:
    header = schema.names
    return {column: header[position] for column, position in find_columns(wanted, header, name).items()}


def _share(count: int, part: tuple[int, int]) -> range:
    index, parts = part
    return range(count * index // parts, count * (index + 1) // parts)


def _batch_rows(types: list[Any]) -> int:
    return _LIST_ROWS if any(map(pa.types.is_nested, types)) else min(_BATCH_ROWS, _BATCH_CELLS // len(types))


def _batches(tables: Iterable[Any], name: str, names: dict[str, str], first_row: int = 0) -> Iterator[Batch]:
    for table in tables:
        size = _batch_rows([table[stored].type for stored in names.values()])
        for start in range(0, len(table), size):
            rows = table.slice(start, size)
            columns = {column: contiguous(rows[stored]) for column, stored in names.items()}
            yield Batch(columns, len(rows), partial(_locate, name, first_row + start))
        first_row += len(table)


def _locate(name: str, first_row: int, row: int) -> str:
    return f"{name}, row {first_row + row}"
