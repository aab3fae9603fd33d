"""A JSON array of records, cut into the lines of JSON Lines as it is read."""

import json
import re
from collections.abc import Iterator

from fourfold._errors import InputError
from fourfold.tables.formats.lines import LINE_LIMIT, LINE_LIMIT_IN_WORDS, Blocks

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder(parse_float=len, parse_int=len)  # Only the end of a record is wanted here.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def record_blocks(chunks: Iterator[bytes], name: str, size: int) -> Blocks:
    """Blocks with a record on each line, and the number of the first."""
    first, held, length = 1, [], 0
    for record in _records(chunks, name):
        held.append(record.encode("latin-1").translate(_ONE_LINE))
        length += len(record)
        if length >= size:
            yield first, b"\n".join(held) + b"\n"
            first, held, length = first + len(held), [], 0
    if held:
        yield first, b"\n".join(held) + b"\n"


def _records(chunks: Iterator[bytes], name: str) -> Iterator[str]:
    text, at, number = "", 0, 1

    def more() -> bool:
        nonlocal text, at
        chunk = next(chunks, None)
        if chunk is not None:  # Latin-1 keeps the bytes as they are, even half of a character.
            text, at = text[at:] + chunk.decode("latin-1"), 0
        return chunk is not None

    def peek() -> str:
        nonlocal at
        while (at := _SPACE.match(text, at).end()) == len(text) and more():  # type: ignore[union-attr]
            pass
        return text[at : at + 1]

    def refusal(cause: str) -> InputError:
        return InputError(f"{name}, record {number}: {cause}")

    peek()
    at += 1
    while (mark := peek()) != "]":
        if mark != "{":
            raise refusal("the array must hold objects" if mark else "the file ends before the array does")
        while True:
            try:
                end = _DECODER.raw_decode(text, at)[1]
                break
            except (json.JSONDecodeError, RecursionError) as error:
                cause = f"it is not JSON, or is cut short ({getattr(error, 'msg', 'nested too deeply')})"
                if len(text) - at > LINE_LIMIT:
                    raise refusal(f"{cause}, or is longer than the limit of {LINE_LIMIT_IN_WORDS}") from None
                if not more():
                    raise refusal(cause) from None
        yield text[at:end]
        at, number = end, number + 1
        if (mark := peek()) == ",":
            at += 1
        elif mark == "{":
            raise refusal("a comma is missing before it")
    at += 1
    if peek().strip("\0\x1a"):
        raise InputError(f"{name}: more text follows the end of the array; give each array a file of its own")
