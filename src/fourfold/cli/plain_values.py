"""Commands that take words and counts as they are typed.

Recent versions of typer hand every value to pydantic, whose import takes as long as counting ten million
rows. Whatever needs converting or refusing still goes to typer.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from typer.core import TyperCommand, TyperGroup


class PlainGroup(TyperGroup):
    def get_params(self, ctx: Any) -> Any:
        return _spared(super().get_params(ctx), self.callback)


class PlainCommand(TyperCommand):
    def get_params(self, ctx: Any) -> Any:
        return _spared(super().get_params(ctx), self.callback)


def _spared(parameters: list[Any], function: Any) -> list[Any]:
    if fresh := [each for each in parameters if "process_value" not in vars(each)]:
        hints = get_type_hints(inspect.unwrap(function))
        for each in fresh:
            if each.callback is None or each.name == "help":
                each.process_value = partial(_process, each, hints.get(each.name), each.process_value)
    return parameters


def _process(parameter: Any, hint: Any, usual: Callable[[Any, Any], Any], context: Any, value: Any) -> Any:
    if value is None and not parameter.required:
        return () if parameter.multiple or parameter.nargs == -1 else None
    if hint in (str, str | None) and isinstance(value, str):
        return value
    if hint in (list[str], list[str] | None) and isinstance(value, list | tuple) and value:
        return list(value)
    if hint is int and _is_within(
        str(value), getattr(parameter, "min", None), getattr(parameter, "max", None)
    ):
        return int(value)
    return usual(context, value)


def _is_within(text: str, low: int | None, high: int | None) -> bool:
    whole = text.isascii() and text.isdigit() and len(text) < 19
    return whole and low is not None and high is not None and low <= int(text) <= high
