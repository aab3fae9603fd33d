"""What one cell of text means, as an integer label or as a number."""

import math
import re

_MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"})
_PLACEHOLDER = re.compile(r"[-–—?.]+|#[a-z/0]+[!?]")  # The last is a spreadsheet's error, such as #DIV/0!.
_TRUTH_VALUES = {"true": 1, "false": 0}
_INTEGER = re.compile(r"(-?(?:0|[1-9][0-9]{0,18}))(?:\.0+|,00?)?")
_SCIENTIFIC = re.compile(r"-?[0-9](?:\.[0-9]{1,20})?[eE]\+[0-9]{2}")  # As numpy.savetxt writes integers.
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]++[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([., '’\xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


def as_integer(text: str) -> int | None:
    """The value of a plain integer, `n.0`, true or false; None for any other text, such as `01`."""
    if match := _INTEGER.fullmatch(text):
        value = int(match[1])
    elif _SCIENTIFIC.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 1e15:
        value = int(float(text))
    else:
        return _TRUTH_VALUES.get(text.lower())
    return value if -(2**63) <= value < 2**63 else None


def is_placeholder(text: str) -> bool:
    """Whether text may have been written for want of a value, as `NA` or a dash is."""
    return text.lower() in _MISSING_WORDS or bool(_PLACEHOLDER.fullmatch(text.lower()))


def as_number(text: str, decimal: str = ".") -> float:
    """The number in a cell, or NaN if it is missing. `decimal` is the mark that the file uses."""
    cell = text.strip().lower()
    if not cell or cell in _MISSING_WORDS:
        return math.nan
    if cell in _TRUTH_VALUES:
        return _TRUTH_VALUES[cell]
    if match := _EITHER_WAY.fullmatch(cell):
        if match[1] != decimal:
            raise ValueError(f"{text!r} could be a fraction or thousands; save it without a thousands mark")
    elif match := _GROUPED.fullmatch(cell):
        cell = cell.replace(match[1], "")
    if not _NUMBER.fullmatch(cell):
        raise ValueError(f"{text[:60]!r} is not a number")
    return float(cell.replace(",", "."))


def decimal_mark(text: str) -> str | None:
    """The decimal mark of a number, unless it has none or the mark could also set off thousands."""
    if _EITHER_WAY.fullmatch(text):
        return None
    if match := _GROUPED.fullmatch(text):
        text = text.replace(match[1], "")
    return next((mark for mark in ".," if mark in text), None) if _NUMBER.fullmatch(text.lower()) else None


def is_fraction(text: str) -> bool:
    """Whether text looks like a score rather than a label."""
    return as_integer(text) is None and bool(_NUMBER.fullmatch(text.lower()) and re.search("[.,]|.-", text))
