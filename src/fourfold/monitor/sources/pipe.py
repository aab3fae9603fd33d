"""Whole lines from a pipe."""

import os
import select

from fourfold.monitor.sources.lines import BLOCK, Lines
from fourfold.monitor.sources.source import Block


class Pipe:
    """It has no position: what was read from it is gone."""

    unit, behind = "line", False

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._lines = descriptor, Lines(name)
        self.finished, self.position, self.gaps = False, None, 0

    def read(self) -> Block | None:
        """The lines that have come; None if there are none just now."""
        chunk = bytearray()
        while (
            len(chunk) < BLOCK and not self.finished and select.select([self._descriptor], [], [], 0.005)[0]
        ):
            chunk += (more := os.read(self._descriptor, BLOCK))
            self.finished = not more
            if len(more) < 4096:  # A trickle must not be held back until it fills a block.
                break
        self.behind = len(chunk) >= 4096
        if not chunk and not self.finished:
            return None
        return self._lines.feed(bytes(chunk), self.finished)._replace(position=None, after=lambda count: None)

    def close(self) -> None:
        os.close(self._descriptor)
