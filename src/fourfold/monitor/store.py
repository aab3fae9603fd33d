"""The monitor's SQLite database. docs/monitoring.md describes the schema."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fourfold import Windowed, from_bytes
from fourfold._errors import InputError, MergeError, StateError
from fourfold.accumulators.interface import add_buckets, bucket_states, buckets, spec, without_buckets
from fourfold.state.files import PathLike
from fourfold.state.format import require

APPLICATION = 0x34464C44  # "4FLD"
VERSION = 1

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE monitor (fields TEXT NOT NULL, progress TEXT NOT NULL, windows BLOB NOT NULL);
CREATE TABLE buckets (bucket INTEGER PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE events (id TEXT PRIMARY KEY, bucket INTEGER NOT NULL, truth, pred, slice TEXT) WITHOUT ROWID;
"""
_PROGRESS = {"position", "clock", "events", "bad", "slices", "labels", "overflow", "join", "alerts"}
_CACHE_KIB = 12_000


class Saved(NamedTuple):
    fields: dict[str, Any]
    progress: dict[str, Any]
    windows: Windowed[Any]


class Store:
    """The one writer of a database. A transaction is always open, and only `commit` ends it."""

    def __init__(self, path: PathLike | None) -> None:
        self.path = path
        self._lock: sqlite3.Connection | None = None
        with plain_failures(path):
            # With no name, SQLite spills into a temporary file, which keeps memory bounded all the same.
            self.connection = _connect("" if path is None else _uri(path, "rwc"))
            try:
                self.saved = self._open()
            except BaseException:
                self.close()
                raise

    def _open(self) -> Saved | None:
        if self.path is not None:
            _is_new(self.connection)  # Someone else's file gets no lock file beside it.
            self._lock = _take_lock(self.path)
        self.connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self.connection.execute("PRAGMA secure_delete = OFF")
        if _is_new(self.connection):
            self.connection.executescript(_SCHEMA)
            return None
        return _load(self.connection)

    def start(self) -> None:
        """Call this once there is a first commit. From here on, readers and the writer never wait."""
        with plain_failures(self.path):
            self.connection.commit()
            self.connection.execute(f"PRAGMA journal_mode = {'OFF' if self.path is None else 'WAL'}")
            self.connection.execute("PRAGMA synchronous = FULL")
            self.connection.execute("BEGIN")

    def commit(self, saved: Saved, changed: set[int]) -> None:
        """Write the progress and the buckets that changed, in one transaction with the waiting events."""
        windows, run = saved.windows, self.connection.execute
        row = *(json.dumps(part, sort_keys=True) for part in saved[:2]), without_buckets(windows).to_bytes()
        run("DELETE FROM monitor")
        run("INSERT INTO monitor VALUES (?, ?, ?)", row)
        run("DELETE FROM buckets WHERE bucket < ?", (min(buckets(windows), default=0),))
        for bucket, state in bucket_states(windows, sorted(changed)).items():
            run("INSERT OR REPLACE INTO buckets VALUES (?, ?)", (bucket, state.to_bytes()))
        self.connection.commit()
        run("BEGIN")

    def close(self) -> None:
        """Drop whatever is not committed."""
        with suppress(sqlite3.Error):
            self.connection.rollback()
            if (
                self._lock is not None
            ):  # One plain file again, which can be read where nothing can be written.
                self.connection.execute("PRAGMA busy_timeout = 0")
                self.connection.execute("PRAGMA journal_mode = DELETE")
        self.connection.close()
        if self._lock is not None:
            self._lock.close()


def load(path: PathLike) -> Saved:
    """The last commit, also while a monitor runs."""
    os.stat(path)
    # Not read-only: after a crash, the first reader has to recover the log.
    with plain_failures(path), closing(_connect(_uri(path, "rw"))) as connection:
        connection.execute("BEGIN")
        if _is_new(connection):
            raise StateError("no monitor has written to this file yet")
        return _load(connection)


def _connect(uri: str, timeout: float = 30) -> sqlite3.Connection:
    return sqlite3.connect(uri, timeout, uri=True, isolation_level=None, check_same_thread=False)


def _uri(path: PathLike, mode: str) -> str:
    return f"{Path(os.path.realpath(path)).as_uri()}?mode={mode}"


def _take_lock(path: PathLike) -> sqlite3.Connection:
    """SQLite's lock on an empty file: it works on every system, and ends with the process."""
    lock = _connect(_uri(f"{os.path.realpath(path)}-lock", "rwc"), timeout=0)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise InputError(
            f"{path}: another monitor is using this database. Stop it, or name another"
        ) from None
    return lock


def _is_new(connection: sqlite3.Connection) -> bool:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION and (application or tables):
        raise StateError("this is not a monitor's database. Name another file")
    if version > VERSION:
        raise StateError(
            f"the database has version {version}; this release reads up to {VERSION}. Upgrade fourfold"
        )
    return not tables


def _load(connection: sqlite3.Connection) -> Saved:
    try:
        [(fields, progress, bare)] = connection.execute("SELECT * FROM monitor")
        saved = Saved(json.loads(fields), json.loads(progress), from_bytes(bare))
        require(saved.progress.keys() == _PROGRESS, "its progress is incomplete")
        require(spec(saved.windows).keys[:1] == ("time",), "its windows are foreign")
        rows = connection.execute("SELECT * FROM buckets")
        add_buckets(saved.windows, ((bucket, from_bytes(state)) for bucket, state in rows))
    except MergeError:
        require(False, "a bucket is foreign")
    except StateError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        require(False, f"its tables are malformed ({error})")
    return saved


@contextmanager
def plain_failures(path: PathLike | None) -> Iterator[None]:
    """Turn SQLite's errors into a `StateError` for a bad file and an `OSError` for the disk."""
    name = "the monitor's temporary file" if path is None else path
    try:
        yield
    except StateError as error:
        raise StateError(f"{name}: {error}") from None
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            raise StateError(
                f"{name}: this is not a monitor's database, or it is damaged ({error})"
            ) from None
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise OSError(
                f"{name}: the disk is full or cannot be written ({error}). The last commit is intact: "
                "make room and start again"
            ) from None
        raise OSError(f"{name}: {error}. Check that its folder exists and can be written") from None
