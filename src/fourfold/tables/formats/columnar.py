"""Typed columns: Parquet and Arrow files."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from fourfold.tables.cells import contiguous
from fourfold.tables.shards import RawRows, Wanted, find_columns

_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**20
_LIST_ROWS = 2**12  # A list of per-class scores may be long.


def read_parquet(source: Any, name: str, wanted: Wanted, part: tuple[int, int]) -> Iterator[RawRows]:
    from pyarrow.parquet import ParquetFile  # Here, because a run on text files is lighter without it.

    layout = ParquetFile(source)
    names = stored_names(layout.schema_arrow, name, wanted)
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
        yield from raw_rows(
            _checked(file.iter_batches(size, groups, columns, use_threads=False)), name, names, first_row
        )


def read_arrow(
    source: Any, name: str, wanted: Wanted, part: tuple[int, int], stream: bool
) -> Iterator[RawRows]:
    if stream:
        reader = pa.ipc.open_stream(source)
        return raw_rows(_checked(reader), name, stored_names(reader.schema, name, wanted))
    schema = pa.ipc.open_file(source).schema
    names = stored_names(schema, name, wanted)
    fields = sorted(set(map(schema.get_field_index, names.values())))
    file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
    share = _share(file.num_record_batches, part)
    # The index of an Arrow file has no row counts, so a later part can only number its own rows.
    place = f"{name} from record batch {share.start} on" if share.start else name
    return raw_rows(_checked(map(file.get_batch, share)), place, names)


def _checked(tables: Iterable[Any]) -> Iterator[Any]:
    """pyarrow trusts the offsets in a file, so a damaged one could crash the process."""
    for table in tables:
        table.validate(full=True)
        yield table


def stored_names(schema: Any, name: str, wanted: Wanted) -> dict[str, str]:
    header = schema.names
    return {column: header[position] for column, position in find_columns(wanted, header, name).items()}


def _share(count: int, part: tuple[int, int]) -> range:
    index, parts = part
    return range(count * index // parts, count * (index + 1) // parts)


def _batch_rows(types: list[Any]) -> int:
    return _LIST_ROWS if any(map(pa.types.is_nested, types)) else min(_BATCH_ROWS, _BATCH_CELLS // len(types))


def raw_rows(
    tables: Iterable[Any], name: str, names: dict[str, str], first_row: int = 0
) -> Iterator[RawRows]:
    for table in tables:
        size = _batch_rows([table[stored].type for stored in names.values()])
        for start in range(0, len(table), size):
            rows = table.slice(start, size)
            columns = {column: contiguous(rows[stored]) for column, stored in names.items()}
            yield RawRows(columns, len(rows), partial(_locate, name, first_row + start))
        first_row += len(table)


def _locate(name: str, first_row: int, row: int) -> str:
    return f"{name}, row {first_row + row}"
