"""The first step of every adapter that takes a template and the names of metrics."""

from collections.abc import Sequence

from fourfold._errors import InputError
from fourfold.accumulators.base import A, Accumulator
from fourfold.inputs.rows import show


def start_from(template: A, names: Sequence[str]) -> A:
    """`template.empty()`. A name that it cannot compute is refused now, and not after the first epoch."""
    if not isinstance(template, Accumulator):
        raise InputError(f"template must be an accumulator, such as Confusion(); got {show(template)}")
    accumulator = template.empty()
    accumulator.compute(*names)
    return accumulator
