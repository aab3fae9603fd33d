"""Reads and writes whole files."""

import contextlib
import os
import stat
from pathlib import Path
from typing import TypeAlias

from fourfold.state.format import PREAMBLE_SIZE, check_preamble

PathLike: TypeAlias = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace a file so that a crash at any moment leaves the old one or the new one."""
    target = Path(os.path.realpath(path))
    if os.path.exists(path) and not os.path.isfile(path):  # Renaming would replace a pipe or a device.
        Path(path).write_bytes(data)
        return
    temporary = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    with contextlib.suppress(OSError):  # Not every system can sync a directory.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read_state(path: PathLike) -> bytes:
    """A file's bytes. One that is not a state is refused before it is read."""
    with open(path, "rb") as file:
        start = file.read(PREAMBLE_SIZE)
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            check_preamble(start, status.st_size)
        return start + file.read()
