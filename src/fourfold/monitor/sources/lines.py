"""Bytes in, whole lines and their position out."""

import re
import zlib
from functools import cache
from itertools import accumulate

from fourfold._errors import InputError
from fourfold.monitor.events.parsing import LINE_LIMIT
from fourfold.monitor.sources.source import Block

BLOCK = 2**21
MARK = 1024  # The bytes before a position that identify its file, wherever that has moved.
_FOREIGN = re.compile(rb"(\xff\xfe)?([\s -~]\0){2}|(\xfe\xff)?(\0[\s -~]){2}|\x1f\x8b\x08|PAR1")


class Lines:
    """Cuts bytes into lines, and knows where the last whole one ends."""

    def __init__(self, name: str, offset: int = 0, line: int = 0, before: bytes = b"") -> None:
        self.name, self.read, self.recent, self._line = name, offset, before, line
        self.unfinished = b""

    def feed(self, chunk: bytes, last: bool = False) -> Block:
        """With `last`, what follows the last line end is a line too."""
        if not self.read and _FOREIGN.match(chunk):
            raise InputError(
                f"{self.name} is UTF-16, compressed or binary. The monitor reads JSON Lines in UTF-8"
            )
        # A writer that keeps its offset when its file is cut short leaves zeros before its next line.
        data = (self.unfinished + chunk).lstrip(b"\0")
        # A carriage return at the very end may be half of a pair.
        end = len(data) if last else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        lines, first_line, rest = data[:end].splitlines(), self._line + 1, len(data) - end
        seen = self.recent + chunk
        self.read, self.recent = self.read + len(chunk), seen[-MARK - 1 :]
        # Of an endless line, only enough is kept to show that it is too long.
        self.unfinished = (
            data[end:] if rest <= LINE_LIMIT + 1 else data[end : end + LINE_LIMIT + 1] + data[-1:]
        )
        self._line += len(lines) - (last and not data.endswith((b"\n", b"\r")) and bool(lines))
        read, ends = self.read, cache(lambda: list(accumulate(map(len, data.splitlines(keepends=True)))))

        def place(rest: int, line: int) -> dict[str, int]:
            stop = max(len(seen) - rest, 0)
            return {"offset": read - rest, "line": line, "mark": zlib.crc32(seen[max(stop - MARK, 0) : stop])}

        return Block(
            lines,
            range(first_line, first_line + len(lines)),
            place(rest, self._line),
            lambda count: place(len(data) - ends()[count - 1], first_line + count - 1),
        )
