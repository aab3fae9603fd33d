"""The loop that moves lines from sources into a monitor."""

import os
import stat
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from fourfold.monitor.service import Monitor
from fourfold.monitor.sources.lines import Block
from fourfold.monitor.sources.log_file import Log
from fourfold.monitor.sources.pipe import Pipe

_IDLE_SECONDS = 0.05


class Source(Protocol):
    finished: bool
    position: Any
    """Where to resume after all that `read` has given, as a JSON value. None if there is no resuming."""
    gaps: int
    """The places so far at which lines may have been lost."""

    def read(self) -> Block | None: ...

    def close(self) -> None: ...


def open_source(name: str, position: Any, *, follow: bool, resumable: bool) -> Source:
    if name == "-":
        return Pipe(os.dup(sys.stdin.fileno()), "standard input")
    if os.path.exists(name) and not stat.S_ISREG(os.stat(name).st_mode):
        return Pipe(os.open(name, os.O_RDONLY | os.O_NONBLOCK), name)
    return Log(name, position, follow=follow, resumable=resumable)


def feed(monitor: Monitor, sources: Mapping[str, Source], stopped: Callable[[], bool]) -> None:
    """Read until every source has ended, or `stopped`. Each position is committed under its source's name."""
    counted = dict.fromkeys(sources, 0)

    def hand_over(name: str, block: Block | None) -> None:
        source = sources[name]
        gaps, counted[name] = source.gaps - counted[name], source.gaps
        lines, first_line = ([], None) if block is None else (block.lines, block.first_line)
        monitor._take(lines, {name: source.position}, first_line, gaps)

    # Without a position, a run that is killed at once could not tell later which files were rotated since.
    for name in sources:
        hand_over(name, None)
    monitor.commit()
    while not stopped() and (open := [name for name, source in sources.items() if not source.finished]):
        idle = True
        for name in open:
            hand_over(name, block := sources[name].read())
            idle &= block is None and not sources[name].finished
        time.sleep(_IDLE_SECONDS * idle)
