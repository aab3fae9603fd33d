"""JSON Lines: one object on each line.

pyarrow parses each block with the types of its first values. If they change within the block, or anything
is wrong, the block is read line by line instead.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from fourfold._errors import InputError
from fourfold.inputs.labels.text import fold, spell
from fourfold.tables.cells import contiguous
from fourfold.tables.formats.lines import Blocks, count_lines, decode, parse_blocks
from fourfold.tables.shards import RawRows, Wanted, find_columns

_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    list: pa.list_(pa.float64()),
}


def read_json_lines(blocks: Callable[[], Blocks], name: str, wanted: Wanted) -> Iterator[RawRows]:
    first = _first_values(blocks(), name, wanted)
    header = list(first)
    keys = {column: header[at] for column, at in find_columns(wanted, header, name).items()}
    types = {key: _TYPES.get(type(first[key]), pa.string()) for key in keys.values()}
    types |= {key: pa.float64() for column, key in keys.items() if wanted[column] and type(first[key]) is int}

    def parse(line: int, block: bytes) -> RawRows:
        columns = _quickly(block, keys, types) or _carefully(name, line, block, keys, header)
        return RawRows(columns, len(next(iter(columns.values()))), partial(_locate, name, line, block))

    return parse_blocks(parse, blocks())


def _first_values(blocks: Blocks, name: str, wanted: Wanted) -> dict[str, Any]:
    """The first value under each key, as far as it takes to find the wanted ones."""
    first: dict[str, Any] = {}
    absent = {fold(column) for column in wanted}
    for line, block in blocks:
        # Some writers omit keys whose value is null, so a key may first appear anywhere.
        if first and not any(json.dumps(key).encode() in block.lower() for key in absent):
            continue
        for _, record in _records(name, line, block):
            earlier = set(map(fold, first))  # A key that comes back in another case is the same column.
            first |= {
                key: value
                for key, value in record.items()
                if (first[key] is None if key in first else fold(key) not in earlier)
            }
            if not absent - {fold(key) for key, value in record.items() if value is not None}:
                break
        absent -= set(map(fold, first))
        if not absent:
            break
    return first


def _quickly(block: bytes, keys: dict[str, str], types: dict[str, Any]) -> dict[str, Any] | None:
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(block_size=len(block), use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if table.num_rows != count_lines(block):
        return None
    gaps = [json.dumps(key).encode() for key in types if table[key].null_count]
    if any(block.lower().count(key.lower()) > block.count(key) for key in gaps):
        return None  # Some lines have the key in another case.
    return {column: contiguous(table[key]) for column, key in keys.items()}


def _carefully(
    name: str, first_line: int, block: bytes, keys: dict[str, str], header: list[str]
) -> dict[str, Any]:
    def find(record: dict[str, Any], key: str) -> Any:
        if key in record:
            return record[key]
        return next((record[new] for new in record if new not in header and fold(new) == fold(key)), None)

    rows = [[find(record, key) for key in keys.values()] for _, record in _records(name, first_line, block)]
    columns = {}
    for position, column in enumerate(keys):
        values = [row[position] for row in rows]
        nested = next((row for row, value in enumerate(values) if isinstance(value, list | dict)), None)
        if nested is None:
            columns[column] = pa.array(
                [text and text.encode(errors="backslashreplace") for text in map(spell, values)], pa.string()
            )
            continue
        try:
            columns[column] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            place = _locate(name, first_line, block, nested)
            raise InputError(f"{place}: {column!r} is nested here, but not alike on other lines") from None
    return columns


def _records(name: str, first_line: int, block: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(block.split(b"\n"), first_line):
        if text.lstrip().startswith(b"["):
            raise InputError(f"{name}, line {line}: JSON Lines needs one object on each line, not an array")
        if not text.strip():
            continue
        try:
            record = _DECODER.decode(decode(text).lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = (
                f"{error.msg} at character {error.pos + 1}"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            raise InputError(
                f"{name}, line {line}: JSON Lines needs one object on each line: {cause}"
            ) from None
        if not isinstance(record, dict):
            raise InputError(f"{name}, line {line}: JSON Lines needs one object on each line, not a value")
        yield line, record


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"duplicate key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return record


def _locate(name: str, first_line: int, block: bytes, row: int) -> str:
    line, _ = next(islice(_records(name, first_line, block), row, None))
    return f"{name}, line {line}"


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates)
