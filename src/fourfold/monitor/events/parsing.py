"""Events as JSON text or mappings in, one list of raw values for each field out."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from fourfold._errors import needs_extra
from fourfold.tables.formats.lines import decode

LINE_LIMIT = 2**20


class Bad(Exception):
    """Why one event is left out. `cause` is what it is counted under."""

    def __init__(self, cause: str, detail: str = "") -> None:
        self.cause, self.detail = cause, detail


class Parser:
    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = {field: f"field{i}" for i, field in enumerate(dict.fromkeys(fields))}

    def parse(self, items: list[Any], bad: dict[int, Bad]) -> dict[str, list[Any]]:
        """A column for each field. An item that is no event gets an entry in `bad`, and None throughout."""
        if set(map(type, items)) <= {bytes, str}:
            return self._parse_text(items, bad)
        records = [item if type(item) is dict else _record(item, row, bad) for row, item in enumerate(items)]
        return {field: [record.get(field) for record in records] for field in self._fields}

    @cached_property
    def _quick(self) -> tuple[Any, Callable[[Any], Any], type[Exception]]:
        """A structure of just the wanted fields, its decoder, which skips over the others, and its error."""
        with needs_extra("monitor"):
            import msgspec
        members = [(member, Any, None) for member in self._fields.values()]
        names = {member: field for field, member in self._fields.items()}
        try:
            structure = msgspec.defstruct("Event", members, rename=names, gc=False)
        except ValueError:  # It takes no name with a quote or a backslash.
            return msgspec.defstruct("Event", members), _decline, ValueError
        # In older releases its error is no ValueError.
        return structure, msgspec.json.Decoder(structure).decode, msgspec.DecodeError

    def _parse_text(self, lines: list[Any], bad: dict[int, Bad]) -> dict[str, list[Any]]:
        structure, decoder, refusal = self._quick
        if max(map(len, lines), default=0) > LINE_LIMIT:
            rest = (line if len(line) <= LINE_LIMIT else b"" for line in lines)
        else:
            rest = iter(lines)  # type: ignore[assignment]
        events: list[Any] = []
        while len(events) < len(lines):
            try:
                events.extend(map(decoder, rest))  # What came before a failure stays in the list.
            except (refusal, ValueError, RecursionError):
                record = _record(lines[len(events)], len(events), bad)
                events.append(structure(*map(record.get, self._fields)))
        return {field: list(map(attrgetter(member), events)) for field, member in self._fields.items()}


def _decline(line: Any) -> Any:
    raise ValueError


def _record(item: Any, row: int, bad: dict[int, Bad]) -> Mapping[str, Any]:
    """The lenient way to read one item: it also takes NaN, a byte order mark, and Windows' encoding."""
    if isinstance(item, bytes | bytearray | str):
        if len(item) > LINE_LIMIT:
            bad[row] = Bad("too_long", "the line is longer than 1 MiB")
            return {}
        text = (item if isinstance(item, str) else decode(item)).lstrip("\ufeff").strip()
        if not text:
            bad[row] = Bad("blank")
            return {}
        try:
            item = json.loads(text)
        except (ValueError, RecursionError) as error:
            problem = (
                f"{error.msg} at character {error.pos + 1}" if type(error) is json.JSONDecodeError else error
            )
            bad[row] = Bad("malformed", f"it is not JSON: {problem}")
            return {}
    if isinstance(item, Mapping):
        return item
    bad[row] = Bad("malformed", f"an event is one JSON object or dict, and this is a {type(item).__name__}")
    return {}
