"""Whole lines from a file that grows, is rotated and is cut short."""

import gzip
import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from fourfold._errors import InputError
from fourfold.monitor.notes import note
from fourfold.monitor.sources.lines import BLOCK, MARK, Block, Lines

_SQLITE = ("", "-lock", "-wal", "-shm", "-journal")

Listing = dict[Path, int]
"""Files and their inodes."""


class Log:
    """A file and, where it was rotated, those before it that are not yet read to their end."""

    def __init__(self, path: str, position: Any, *, follow: bool, resumable: bool) -> None:
        self._path, self._follow, self._resumable = Path(path), follow, resumable
        self._position = position if isinstance(position, dict) and "mark" in position else None
        self._file: IO[bytes] | None = None
        self.finished = False
        self._locate()
        if self._file is None and follow:
            note("warning", message=f"waiting for {path} to appear")
        elif self._file is None:
            os.stat(path)

    def read(self) -> Block | None:
        """The next lines; None if there are none just now."""
        if self._file is None or not self._is_intact(self._file):
            self._locate()
        if self._file is None:
            self.finished = not self._follow
            return None
        chunk = self._more(self._file)
        if not chunk and self._is_deleted(self._file):  # It may live on, compressed or copied.
            block = self._deliver(b"", _is_whole(self._lines.unfinished))
            self._locate()
            return block
        successor = None if chunk else self._successor(self._file)
        # The writer may have added to this file between that read and its move to the next.
        if chunk := chunk or self._more(self._file):
            return self._deliver(chunk, False)
        if successor is not None:
            block = self._deliver(b"", True)
            self._start(*successor)
            return block
        if self._follow:
            return None
        self.finished = True
        if self._resumable and self._lines.unfinished.strip() and not _is_whole(self._lines.unfinished):
            note("warning", message=f"the last line of {self._path} is unfinished; it waits for the next run")
            return None
        return self._deliver(b"", True)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _more(self, file: IO[bytes]) -> bytes:
        try:
            return file.read(BLOCK)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self._lines.name} is damaged or cut short: {error}") from None

    def _deliver(self, chunk: bytes, last: bool) -> Block:
        block = self._lines.feed(chunk, last)
        if block.lines and block.position:
            self._position = block.position | {"inode": self._inode}
        return block._replace(position=self._position)

    def _is_intact(self, file: IO[bytes]) -> bool:
        """Whether what was read last is still there. A file that was cut may have grown past it again."""
        recent = self._lines.recent
        return isinstance(file, gzip.GzipFile) or _before(file, self._lines.read, len(recent)) == recent

    def _is_deleted(self, file: IO[bytes]) -> bool:
        with suppress(FileNotFoundError):
            if self._opened.stat().st_ino == self._inode:  # As /dev/stdin can be, without any link.
                return False
        return not os.fstat(file.fileno()).st_nlink

    def _start(self, path: Path, among: Listing | None, offset: int = 0, line: int = 0) -> bool:
        """Move to a file, unless it is gone or rotation has renamed any of those it was chosen `among`."""
        try:
            file = _open(path)
        except FileNotFoundError:
            return False
        if among is not None and among != self._neighbours():
            file.close()
            return False
        self.close()
        self._file, self._opened, self._inode = file, path, os.fstat(file.fileno()).st_ino
        self._lines = Lines(str(path), offset, line, _before(file, offset, MARK))
        return True

    def _locate(self) -> None:
        """Open the file that holds the position, or failing that begin the named one."""
        self.close()
        if not (position := self._position):
            self._start(self._path, None)
            return
        while self._file is None:
            files = self._neighbours()
            if holder := _holder([self._path, *files], position):
                self._start(holder, files, position["offset"], position["line"])
            elif self._start(self._path, files):
                note("warning", message=f"{self._path} was cut short or replaced, and is read from its start")
                self._position = None
            elif files == self._neighbours():
                return

    def _neighbours(self) -> Listing:
        """The files that rotation may have made. A file that is being compressed is listed once."""
        # Rotation keeps the numbers in a name: app.2.log.1 and app.10.log.1 did not come from app.1.log.
        stem = re.sub(r"(?<=.)\.[^0-9]*$", "", self._path.name.removesuffix(".gz"))
        alike = re.compile(re.escape(stem) + "(?![0-9])" * stem[-1:].isdigit())
        names = {
            e.name: e for e in os.scandir(self._path.parent) if alike.match(e.name) and os.path.isfile(e)
        }
        # Opening and closing a SQLite file would drop this process's locks on it.
        databases = {n.removesuffix("-lock") + end for n in names if n.endswith("-lock") for end in _SQLITE}
        wanted = names.keys() - databases - {f"{n}.gz" for n in names}
        return {self._path.parent / name: names[name].inode() for name in sorted(wanted)}

    def _successor(self, file: IO[bytes]) -> tuple[Path, Listing] | None:
        """The file that was written after the open one, once it has something in it, and its neighbours."""
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return None
            files = self._neighbours()
            stats = {path: path.stat() for path in files if path != self._path}
            ours = next((path for path in stats if stats[path].st_ino == self._inode), self._opened)
            age = _age(ours, os.fstat(file.fileno()))
            later = {
                _age(path, stat): path
                for path, stat in stats.items()
                if _pattern(path) == _pattern(ours)
                and path.name != f"{ours.name}.gz"
                and _age(path, stat) > age
            }
            if later or self._path.stat().st_size:
                return later[min(later)] if later else self._path, files
        return None


def _holder(paths: list[Path], position: dict[str, int]) -> Path | None:
    """The file with the position's bytes in their place: the same file as before, or else the first copy."""
    copy = None
    for path in paths:
        with suppress(OSError, EOFError, zlib.error), _open(path) as file:
            before = _before(file, position["offset"], MARK)
            if len(before) == min(position["offset"], MARK) and zlib.crc32(before) == position["mark"]:
                if os.fstat(file.fileno()).st_ino == position["inode"]:
                    return path
                copy = copy or path
    return copy


def _open(path: Path) -> Any:
    return gzip.open(path) if path.suffix == ".gz" else open(path, "rb", buffering=0)


def _before(file: IO[bytes], offset: int, length: int) -> bytes:
    file.seek(max(offset - length, 0))
    return file.read(min(offset, length))


def _pattern(path: Path) -> str:
    return re.sub(r"[0-9]+", "0", path.name.removesuffix(".gz"))


def _age(path: Path, stat: os.stat_result) -> tuple[int, int, str]:
    """Oldest first. Of files written in the same instant, `.2` is older than `.1`, and dates go up."""
    number = re.search(r"\.([0-9]{1,3})(\.gz)?$", path.name)
    return stat.st_mtime_ns, -int(number[1]) if number else 0, path.name


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace").lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return line.endswith(b"\r")
    return True
