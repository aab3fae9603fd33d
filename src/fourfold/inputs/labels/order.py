"""Columns stand for classes by position, so those that name the classes in another order are refused."""

from collections.abc import Sequence
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from fourfold._errors import InputError, show
from fourfold.inputs.labels.rules import IS_FRAME, LabelRules
from fourfold.inputs.labels.text import fold
from fourfold.inputs.labels.vocabulary import Vocabulary


def column_names(data: Any) -> list[str]:
    """The names of a data frame's columns; none for anything else."""
    if not (IS_FRAME[type(data)] and getattr(data, "shape", ())[1:]):
        return []
    names = data.column_names if hasattr(type(data), "column_names") else data.columns
    return list(map(str, names.tolist() if hasattr(names, "tolist") else names))


def check_frame(data: Any, argument: str, rules: LabelRules) -> None:
    check_names(column_names(data), argument, rules)


def check_names(names: Sequence[str], argument: str, rules: LabelRules) -> None:
    """Without declared labels, the classes are 0 to K - 1."""
    if len(names) > 1 and (classes := _misordered(tuple(names), rules.declared)):
        raise InputError(
            f"{argument} has the columns {show(list(names))}, but the labels are {show(classes)}. "
            "Columns are read by position, so select them in the order of the classes"
        )


@lru_cache(32)
def _misordered(names: tuple[str, ...], declared: Vocabulary | None) -> list[Any] | None:
    if declared is not None and declared.size != len(names):
        return None
    classes = list(range(len(names))) if declared is None else declared.labels.tolist()
    spelled = tuple(map(str, classes))
    for ours, theirs in (names, spelled), (_stems(names), _stems(spelled)):
        if sorted(ours) == sorted(theirs):
            return None if ours == theirs else classes
    return None


def _stems(words: Sequence[str]) -> tuple[str, ...]:
    folded = list(map(fold, words))
    for _ in "start", "end":  # Drop what all share, as p_cat and p_dog do.
        shared = len(commonprefix(folded))  # noqa: RUF071
        folded = [word[shared:][::-1] for word in folded]
    return tuple(folded)


def require_order(names: list[str], expected: list[str], argument: str, source: str) -> None:
    """Refuse columns that have the names of another frame's in another order."""
    if names != expected and set(names) == set(expected):
        raise InputError(
            f"{argument} has the columns {show(names)}, but {source} are {show(expected)}. "
            f"Select the columns in the order of {source}"
        )
