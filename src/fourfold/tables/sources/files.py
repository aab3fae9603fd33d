"""One file as a shard. Its first bytes, not its name, say what it holds."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fourfold._errors import InputError
from fourfold.inputs.labels.text import fold
from fourfold.tables.formats.columnar import read_arrow, read_parquet
from fourfold.tables.formats.delimited import read_delimited
from fourfold.tables.formats.json_lines import read_json_lines
from fourfold.tables.formats.lines import Blocks, read_blocks
from fourfold.tables.shards import NoColumn, RawRows, Wanted

_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9]1AY": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
}
_FORMATS = {
    rb"PAR1": "parquet",
    rb"ARROW1": "arrow",
    rb"\xff\xff\xff\xff": "arrow stream",
    rb"PK\x03\x04|\xfd7zXZ|7z\xbc\xaf|(?s:.{257})ustar(?:\00000|  \0)": "archive",
}


class SpooledPipe:
    """A stream that can be read only once. What has been read is kept on disk, so it can be read again."""

    def __init__(self, source: IO[bytes], kept: IO[bytes]) -> None:
        self.source, self.kept = source, kept

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Replay(self))


class _Replay(io.RawIOBase):
    def __init__(self, pipe: SpooledPipe) -> None:
        self.pipe, self.position = pipe, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.pipe.kept.seek(self.position)
        data = self.pipe.kept.read(len(buffer))
        if not data:
            data = self.pipe.source.read(len(buffer))
            self.pipe.kept.write(data)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


@dataclass(frozen=True)
class File:
    """A file, or the part `(i, n)` of its row groups. `partition` holds the columns that its path gives."""

    name: str
    path: str | SpooledPipe
    partition: Mapping[str, str | None] = field(default_factory=dict)
    part: tuple[int, int] = (0, 1)

    def read(self, wanted: Wanted) -> Iterator[RawRows]:
        for index, batch in enumerate(self._read_with_partition(wanted)):
            # Labels are remembered with their place. That must not keep a block of text alive.
            yield batch._replace(locate=partial(self._locate, wanted, index))

    def divisible(self) -> bool:
        """Whether several workers can each read a part."""
        if isinstance(self.path, SpooledPipe):
            return False
        with self._blamed(), open(self.path, "rb") as stream:
            return _recognise(stream, _FORMATS) in ("parquet", "arrow")

    def _locate(self, wanted: Wanted, index: int, row: int) -> str:
        return next(islice(self._read_with_partition(wanted), index, None)).locate(row)

    def _read_with_partition(self, wanted: Wanted) -> Iterator[RawRows]:
        try:
            with self._blamed():
                yield from self._read(wanted)
            return
        except NoColumn as error:
            column = error.name
            if fold(column) not in self.partition or len(wanted) == 1:
                raise
        value = pa.array([self.partition[fold(column)]], pa.string())
        for batch in self._read_with_partition({other: wanted[other] for other in wanted if other != column}):
            batch.columns[column] = pa.DictionaryArray.from_arrays(np.zeros(batch.rows, np.int32), value)
            yield batch

    def _read(self, wanted: Wanted) -> Iterator[RawRows]:
        with ExitStack() as stack:
            stream = stack.enter_context(self._open())
            kind = _recognise(stream, _FORMATS)
            if kind == "archive":
                raise InputError(f"{self.name}: save a workbook as CSV, and unpack a zip, tar, xz or 7z file")
            if kind is None:
                yield from self._read_text(wanted)
                return
            source: Any = stream
            if self.divisible():
                source = stack.enter_context(pa.OSFile(os.fsencode(str(self.path))))
            elif kind != "arrow stream":  # The other two keep their index at the end.
                source = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, source)
            read = read_parquet if kind == "parquet" else partial(read_arrow, stream=kind != "arrow")
            yield from read(source, self.name, wanted, self.part)

    def _read_text(self, wanted: Wanted) -> Iterator[RawRows]:
        def blocks() -> Blocks:
            with self._open() as stream:
                yield from read_blocks(stream, self.name, _block_size(wanted))

        start = next((block for _, block in blocks() if not block.isspace()), b"")
        named_json = re.search(
            r"\.(json|jsonl|ndjson)([-._][-.\d]+)?(\.(gz|bz2|zst|lz4))?$", self.name, re.IGNORECASE
        )
        if not named_json and not re.match(rb'\s*(?:\[\s*)?\{\s*["}]', start):
            yield from read_delimited(blocks(), self.name, wanted)
        elif start:  # JSON Lines has no header, so an empty file is a shard of no rows.
            yield from read_json_lines(blocks, self.name, wanted)

    @contextmanager
    def _open(self) -> Iterator[io.BufferedReader]:
        with self.path.open() if isinstance(self.path, SpooledPipe) else open(self.path, "rb") as stream:
            codec = _recognise(stream, _COMPRESSIONS)
            yield io.BufferedReader(pa.CompressedInputStream(stream, codec)) if codec else stream

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or f"the file is damaged or cut short ({error})"
            raise InputError(f"{self.name}: {cause}") from error


def _block_size(wanted: Wanted) -> int:
    """Each wanted column has a cost in each block, so wide tables get larger blocks."""
    return max(2**20, len(wanted) * 2**14)


def _recognise(stream: io.BufferedReader, kinds: dict[bytes, str]) -> str | None:
    start = stream.peek(512)
    return next((kind for magic, kind in kinds.items() if re.match(magic, start)), None)
