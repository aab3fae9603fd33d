"""The base of accumulators that hold one copy of a template for each key."""

from collections.abc import Iterable
from typing import Any, Generic, Self

from fourfold._errors import InputError, show
from fourfold._types import Array, Traits
from fourfold.accumulators.base import A, Accumulator, Commit, Leaf, together
from fourfold.inputs.batch import Batch


class Wrapper(Accumulator, Generic[A]):
    def __init__(self, template: A) -> None:
        if not isinstance(template, Accumulator):
            raise InputError(f"template must be an accumulator, such as Confusion(); got {show(template)}")
        inner: Accumulator = template
        while isinstance(inner, Wrapper):
            if type(inner) is type(self):
                raise InputError(
                    f"a {type(self).__name__} cannot hold another. To cross keys, pass by= a dict"
                )
            inner = inner._template
        self._template: A = template.empty()
        super().__init__(self._template._initial_traits)

    def total(self) -> A:
        """Everything that is held, merged into a new accumulator like the template."""
        with self._lock:
            return self._combined(self._parts.values())

    def _combined(self, parts: Iterable[A]) -> A:
        """Some of the parts as a new accumulator."""
        return self._template._merged(parts, self._traits)

    def _prepare_parts(self, keys: list[Any], batch: Batch, groups: Array, traits: Traits) -> Commit:
        """Prepare each row for the part `keys[groups[row]]`, which need not exist yet."""
        parts = {key: self._part(key) for key in keys}
        settled = traits.copy()
        try:
            commit = self._template._prepare_groups(list(parts.values()), batch, groups, traits)
        except InputError:
            try:  # Taken whole, the batch names its first bad row, not that of whichever part came first.
                self._leaf().empty()._prepare(batch, settled)
            except InputError as first:
                raise first from None
            raise
        return together([commit, lambda: self._parts.update(parts)])

    def _prepare_merge_parts(self, theirs: dict[Any, A]) -> Commit:
        parts = {key: self._part(key) for key in theirs}
        commits = [part._prepare_merge(theirs[key]) for key, part in parts.items()]
        return together([*commits, lambda: self._parts.update(parts)])

    def _part(self, key: Any) -> A:
        return self._parts[key] if key in self._parts else self._template.empty()

    def _prepare_merge(self, other: Self) -> Commit:
        return self._prepare_merge_parts(other._parts)

    def _as_batch(self, y_true: Any, y_pred: Any, keys: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        return self._template._as_batch(y_true, y_pred, keys)

    def _clear(self) -> None:
        self._parts: dict[Any, A] = {}

    def _scale(self, factor: float) -> None:
        for part in self._parts.values():
            part._scale(factor)

    def _totals(self) -> tuple[int, int]:
        totals = [part._totals() for part in self._parts.values()]
        return sum(count for count, _ in totals), sum(skipped for _, skipped in totals)

    def _nbytes(self) -> int:
        return sum(part._nbytes() for part in self._parts.values())

    def _leaf(self) -> Leaf:
        return self._template._leaf()

    def _overall(self) -> Leaf:
        return self.total()._overall()
