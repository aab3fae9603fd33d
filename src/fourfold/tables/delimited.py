"""CSV and its relatives, as people save them.

pyarrow parses each block. A block that it refuses, or would misread, is split here row by row instead,
which is slow but forgiving, and knows the line of whatever is wrong.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fourfold._errors import InputError
from fourfold.tables.batches import Batch, Wanted, find_columns, fold
from fourfold.tables.lines import LINE_LIMIT, LINE_LIMIT_IN_WORDS, Blocks, decode
from fourfold.tables.spelling import decimal_mark

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_PADDING = " \t\0\xa0\ufeff"


class Dialect:
    """The grammar of rows with one separator."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        sep = f"\\x{ord(separator):02x}"
        # Text may follow a closing quote only on the line of the opening one. Otherwise a stray quote
        # would swallow every row up to the next.
        cell = (
            rf' *+"[^"]*+(?:""[^"]*+)*" *+|'
            rf' *+"[^"\n]*+(?:""[^"\n]*+)*" *+[^ "{sep}\n][^{sep}\n]*+|'
            rf' *+(?:[^ "{sep}\n][^{sep}\n]*+)?'
        )
        row = rf"(?:{cell})(?:{sep}(?:{cell}))*\n"
        self.row = re.compile(row.encode())
        self._cell = re.compile(rf"({cell})[{sep}\n]".encode())
        self._whole_rows = f"^(?:{row})*$".replace("*+", "*")  # For RE2, which never backtracks.
        self.blank = re.compile(rf'(?m)^[ \t"{sep}]+$'.encode())

    def whole_rows(self, block: bytes) -> int:
        """The length of the part of a block that consists of whole rows."""
        if b'"' not in block or pc.match_substring_regex(pa.scalar(block), self._whole_rows).as_py():
            return len(block)
        end = 0
        while match := self.row.match(block, end):
            end = match.end()
        return end

    def rows(self, block: bytes, line: int) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that is not blank."""
        for match in self.row.finditer(block):
            if any(cells := self.cells(match[0])):
                yield line, cells
            line += match[0].count(b"\n")

    def cells(self, row: bytes) -> list[str]:
        if b'"' not in row:
            return [decode(cell).strip(_PADDING) for cell in row[:-1].split(self.separator.encode())]
        return [decode(_unquote(cell)).strip(_PADDING) for cell in self._cell.findall(row)]


def read_delimited(blocks: Blocks, name: str, wanted: Wanted) -> Iterator[Batch]:
    _, head = next(blocks, (1, b""))
    dialect, line, start, end = _find_header(head, name, wanted)
    header = dialect.cells(head[start:end])
    positions = find_columns(wanted, header, f"{name}, line {line}")
    first = head.count(b"\n", 0, end) + 1, head[end:]
    decimal = _find_decimal(dialect, first[1], [positions[column] for column in wanted if wanted[column]])
    parse = _Parser(dialect, len(header), positions, wanted, decimal)
    for line, block in _whole_rows(chain([first], blocks), dialect, name):
        columns = parse.quickly(block) or parse.carefully(block, name, line)
        rows = len(next(iter(columns.values())))
        yield Batch(columns, rows, partial(_locate, dialect, block, name, line), decimal)


class _Parser:
    """Turns a block into the wanted columns."""

    def __init__(
        self, dialect: Dialect, width: int, positions: dict[str, int], wanted: Wanted, decimal: str
    ) -> None:
        self.dialect, self.positions = dialect, positions
        self.names = [str(position) for position in range(width)]
        text = pa.dictionary(pa.int32(), pa.binary())
        types = {str(positions[column]): pa.float64() for column in wanted}
        types |= {str(positions[column]): text for column in wanted if not wanted[column]}
        self.convert = pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), decimal_point=decimal
        )

    def quickly(self, block: bytes) -> dict[str, Any] | None:
        separator = self.dialect.separator
        if b'"' in block and b' "' in block and re.search(rf'(?m)(?:^|[{separator}]) +"'.encode(), block):
            return None  # pyarrow takes a quote after a space literally
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=self.names, block_size=len(block), use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                self.convert,
            )
        except pa.ArrowInvalid:
            return None
        columns = {name: _trimmed(table[str(at)].combine_chunks()) for name, at in self.positions.items()}
        if all(map(_has_empty_cell, columns.values())) and self.dialect.blank.search(block):
            return None  # A row of bare separators is blank, not a row of missing values.
        return columns

    def carefully(self, block: bytes, name: str, first_line: int) -> dict[str, Any]:
        columns: dict[str, list[str]] = {column: [] for column in self.positions}
        for line, cells in self.dialect.rows(block, first_line):
            if len(cells) != len(self.names):
                raise InputError(
                    f"{name}, line {line}: ragged row: the header has {len(self.names)} columns and this row "
                    f"has {len(cells)}; a cell that holds {self.dialect.separator!r} needs quotes"
                )
            for column, position in self.positions.items():
                columns[column].append(cells[position])
        return {column: pa.array(cells, pa.string()) for column, cells in columns.items()}


def _find_header(head: bytes, name: str, wanted: Wanted) -> tuple[Dialect, int, int, int]:
    """The dialect, line, start and end of the early row that names most of the wanted columns."""
    declared = re.match(rb'"?sep=([^\w\n "\\\]^\x80-\xff])"?[,; \t]*\n', head, re.IGNORECASE)
    dialects = [Dialect(separator) for separator in (declared[1].decode() if declared else _SEPARATORS)]
    names = {fold(column) for column in wanted}
    candidates = []
    for line, text in enumerate(islice(re.finditer(rb".*\n", head), _TITLE_LINES + 1), 1):
        for dialect in dialects:
            match = dialect.row.match(head, text.start())
            if match and any(cells := dialect.cells(match[0])):
                matches = len(names.intersection(map(fold, cells)))
                candidates.append((matches, len(cells), (dialect, line, match.start(), match.end())))
        if any(matches == len(names) for matches, _, _ in candidates):
            break
    if not candidates:
        cause = "unclosed quote in the header" if head.strip() else "the file is empty; it needs a header"
        raise InputError(f"{name}: {cause}")
    if not any(matches for matches, _, _ in candidates) and b"\0" in head[:4096]:
        raise InputError(f"{name}: not a CSV, JSON Lines, Parquet or Arrow file")
    return max(candidates, key=lambda candidate: candidate[:2])[2]


def _find_decimal(dialect: Dialect, head: bytes, positions: list[int]) -> str:
    """The decimal mark of the first rows. Where they show none, semicolons suggest a comma."""
    rows = islice(dialect.rows(head[: 2**16], 1), 200 if positions else 0)
    marks = Counter(decimal_mark(cells[at]) for _, cells in rows for at in positions if at < len(cells))
    if marks[","] == marks["."]:
        return "," if dialect.separator == ";" else "."
    return max(".,", key=marks.__getitem__)


def _whole_rows(blocks: Blocks, dialect: Dialect, name: str) -> Blocks:
    """Cut blocks again so that none ends inside a quoted cell."""
    line, rest = 0, b""
    for first_line, block in blocks:
        line, block = (line, rest + block) if rest else (first_line, block)
        end = dialect.whole_rows(block)
        if end:
            yield line, block[:end]
        if rest := block[end:]:
            line += block.count(b"\n", 0, end)
        if len(rest) > LINE_LIMIT:
            break
    if rest:
        within = f" within the limit of {LINE_LIMIT_IN_WORDS}" if len(rest) > LINE_LIMIT else ""
        raise InputError(f'{name}, line {line}: unclosed quote: a cell opens with " and does not end{within}')


def _locate(dialect: Dialect, block: bytes, name: str, first_line: int, row: int) -> str:
    line, _ = next(islice(dialect.rows(block, first_line), row, None))
    return f"{name}, line {line}"


def _unquote(cell: bytes) -> bytes:
    quoted = re.match(rb' *"([^"]*+(?:""[^"]*+)*+)"', cell)
    return quoted[1].replace(b'""', b'"') + cell[quoted.end() :] if quoted else cell


def _trimmed(column: Any) -> Any:
    if not pa.types.is_dictionary(column.type):
        return column
    try:
        texts = column.dictionary.cast(pa.string())
    except pa.ArrowInvalid:
        texts = pa.array(map(decode, column.dictionary.to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(column.indices, pc.utf8_trim(texts, _PADDING), safe=False)


def _has_empty_cell(column: Any) -> bool:
    if pa.types.is_dictionary(column.type):
        return bool(pc.min(pc.binary_length(column.dictionary)).as_py() == 0)
    return bool(column.null_count)
