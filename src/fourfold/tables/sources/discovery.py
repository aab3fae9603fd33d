"""From paths, globs, folders or a table to the shards that workers read."""

import glob
import math
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from io import IOBase
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from fourfold._errors import InputError
from fourfold.inputs.labels.text import fold
from fourfold.tables.shards import Shard, Wanted
from fourfold.tables.sources.files import File, SpooledPipe
from fourfold.tables.sources.frames import Frame, is_frame, to_arrow

# Beside the usual endings: rotated logs such as a.csv.2.gz and a.csv-20250131, and Hadoop's part-00000.
# A compression that cannot be read is listed too, so that such a shard is refused and not passed over.
_DATA_FILE = re.compile(
    r"(.*\.(csv|tsv|tab|json|jsonl|ndjson|parquet|parq|pq|arrow|arrows|feather|ipc)([-._]\d[-_:t\d]*)?"
    r"|[^.]*\d[^.]*)(\.(gz|gzip|bz2|zst|zstd|lz4|xz|zip|7z|br|snappy|deflate|lzo))?",
    re.IGNORECASE | re.DOTALL,
)


@contextmanager
def open_shards(source: Any, wanted: Wanted, workers: int) -> Iterator[list[Shard]]:
    """The shards of a source, divided where that gives each worker a share."""
    if is_frame(source):
        table = to_arrow(source, "the table", wanted)
        size = math.ceil(len(table) / workers) or 1
        yield [Frame("the table", table.slice(start, size), start) for start in range(0, len(table), size)]
        return
    with ExitStack() as stack:
        files: dict[object, tuple[File, int]] = {}
        for name in file_names(source):
            identity, file, size = _find(name, stack)
            if identity in files:
                other = files[identity][0].name
                also = "" if other == file.name else f", also as {other}"
                raise InputError(
                    f"{file.name}: the same file is given twice{also}; its rows would count double"
                )
            files[identity] = file, size
        share = sum(size for _, size in files.values()) / workers or 1
        shards: list[Shard] = []
        for file, size in files.values():
            parts = (
                math.ceil(2 * size / share) if workers > 1 and size > share / 2 and file.divisible() else 1
            )
            shards += [replace(file, part=(index, parts)) for index in range(parts)]
        yield shards


def file_names(source: Any) -> Iterator[str]:
    """Every file that a path, glob, folder or list of them stands for."""
    single = isinstance(source, str | bytes | Mapping | IOBase) or hasattr(type(source), "columns")
    entries = list(source) if isinstance(source, Iterable) and not single else [source]
    if not entries:
        raise InputError("source names no file")
    for entry in entries:
        if not isinstance(entry, str | os.PathLike):
            raise InputError(
                "source must be a path, glob, folder or list of them, or a pandas, Polars or Arrow table "
                f"in memory, not {type(entry).__name__}"
            )
        name = os.path.expanduser(entry)
        if name == "-" or os.path.exists(name):
            matches = [name]
        elif not (matches := _glob(name)):
            raise InputError(f"{name}: no such file or folder")
        for match in matches:
            yield from _folder(match) if match != "-" and os.path.isdir(match) else [match]


def _glob(pattern: str) -> list[str]:
    """The matches, without the likes of _SUCCESS and _temporary/, or the folders that `**` went into."""
    asked = [part for part in Path(pattern).parts if part.startswith("_")]

    def is_hidden(part: str) -> bool:
        return part.startswith("_") and "=" not in part and not any(fnmatch(part, named) for named in asked)

    matches = sorted(set(glob.glob(pattern, recursive=True)))
    matches = [match for match in matches if not any(map(is_hidden, Path(match).parts))]
    if pattern.endswith(("**", "**/*")):
        matches = [match for match in matches if not os.path.isdir(match)]
    return matches


def _folder(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if "=" in name or not name.startswith((".", "_"))]
        names = [name for name in names if not name.startswith((".", "_")) and _DATA_FILE.fullmatch(name)]
        found += [os.path.join(parent, name) for name in names]
    if not found:
        raise InputError(f"{folder}: the folder holds no CSV, TSV, JSON Lines, Parquet or Arrow file")
    return sorted(found)


def _find(name: str, stack: ExitStack) -> tuple[object, File, int]:
    """What tells a file from others whatever it is called, the file, and its size."""
    if name == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed")
        return name, File("standard input", stack.enter_context(_kept(sys.stdin.buffer))), 0
    try:
        status = os.stat(name)
        path: str | SpooledPipe = os.path.abspath(name)  # A remote worker has another working folder.
        if not stat.S_ISREG(status.st_mode):
            path = stack.enter_context(_kept(stack.enter_context(Path(name).open("rb"))))  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(name)
    return identity, File(name, path, _hive_partition(name)), status.st_size


@contextmanager
def _kept(source: IO[bytes]) -> Iterator[SpooledPipe]:
    with tempfile.TemporaryFile() as kept:
        yield SpooledPipe(source, kept)


def _hive_partition(name: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in Path(name).parent.parts if "=" in folder]
    return {
        fold(unquote(key)): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
