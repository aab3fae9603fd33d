"""`Sliced`: one accumulator for each segment of the data."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from fourfold._errors import InputError, MergeError, show
from fourfold._types import Array, Traits
from fourfold.accumulators.base import A, Commit, together
from fourfold.accumulators.wrapper import Wrapper
from fourfold.inputs.batch import Batch
from fourfold.inputs.containers.adapters import as_row
from fourfold.inputs.labels.vocabulary import Vocabulary, distinct
from fourfold.inputs.rows import Rows
from fourfold.metrics.names import parse
from fourfold.state.format import State, require

_FIELDS = "slice fields"


class Sliced(Wrapper[A], Mapping[Any, A], stored_as="Sliced"):
    """Counts each row under its key: `update(y_true, y_pred, by=keys)`.

    `by` is one array of integers or strings, or a dict of such arrays, which are crossed into tuples. A
    missing key is `None`. This is a read-only mapping, in sorted order, from each key to a copy of its
    accumulator. `compute` and `interval` answer for the total.

    >>> import fourfold as ff
    >>> by_country = ff.Sliced(ff.Confusion()).update([1, 1, 0], [1, 0, 0], by=["DE", "FR", "FR"])
    >>> by_country["FR"].accuracy()
    0.5
    >>> by_country.table("accuracy")
    {'slice': ['DE', 'FR'], 'support': [1, 2], 'accuracy': [1.0, 0.5]}
    """

    def __init__(self, template: A, *, max_slices: int = 10_000) -> None:
        if not isinstance(max_slices, int | np.integer) or max_slices < 1:
            raise InputError(f"max_slices must be a whole number, 1 or more; got {show(max_slices)}")
        self._max_slices = int(max_slices)
        super().__init__(template)

    def __getitem__(self, key: Any) -> A:
        with self._lock:
            return self._combined([self._parts[key]])

    def __contains__(self, key: object) -> bool:
        return key in self._parts

    def __iter__(self) -> Iterator[Any]:
        with self._lock:
            return iter(sorted(self._parts, key=_sort_key))

    def __len__(self) -> int:
        return len(self._parts)

    def table(self, *names: str, zero_division: float | None = None) -> dict[str, list[Any]]:
        """Columns for a data frame: "slice", "support" (rows counted) and one for each metric."""
        with self._lock:
            names = tuple(self.compute(*names))
            keys = list(self)
            rows = [self._parts[key].compute(*names, zero_division=zero_division) for key in keys]
            support = [self._parts[key].count for key in keys]
        return {"slice": keys, "support": support} | {name: [row[name] for row in rows] for name in names}

    def worst(self, name: str, n: int = 5, min_count: int = 30) -> list[Any]:
        """The keys of the `n` worst slices, worst first, of those with `min_count` rows and a value.

        A slice is ranked by the best end of its interval, so that a tiny one does not win by noise. Where
        there is no interval it is ranked by its value.
        """
        for argument, number in (("n", n), ("min_count", min_count)):
            if not isinstance(number, int | np.integer) or number < 0:
                raise InputError(f"{argument} must be a whole number, 0 or more; got {show(number)}")
        sign = 1 if parse(name).higher_is_better else -1
        ranked = []
        snapshot = self.copy()  # Resampling is slow, and must not hold up updates.
        snapshot.compute(name)  # A name that the whole cannot answer is refused, whatever a slice could.
        for key in snapshot:
            part = snapshot._parts[key]
            if part.count < min_count or math.isnan(value := sign * part.compute(name)[name]):
                continue
            try:
                best = max(sign * end for end in part.interval(name))
            except InputError:
                best = value
            ranked.append((value if math.isnan(best) else best, value, key))
        return [key for *_, key in sorted(ranked, key=lambda entry: entry[:2])[:n]]

    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        if "by" not in keys:
            raise InputError("Sliced needs by=, the key of each row. For a missing key pass None")
        by = keys.pop("by")
        batch = self._template._read(y_true, y_pred, weight, mask, class_axis, **keys)
        fields = (
            {f"by[{name!r}]": values for name, values in by.items()}
            if isinstance(by, Mapping)
            else {"by": by}
        )
        if not fields:
            raise InputError("by is an empty dict. Give it at least one array")
        batch.keys["by"] = {name: batch.align(values, name, scalar=True) for name, values in fields.items()}
        return batch

    def _as_batch(self, y_true: Any, y_pred: Any, keys: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        if "by" in keys and not isinstance(keys["by"], Mapping):
            keys = keys | {"by": as_row(keys["by"], "by")}
        return super()._as_batch(y_true, y_pred, keys)

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        keys = keys.copy()
        by, fields = keys.pop("by", ()), "by"
        if type(by) is dict:
            by, fields = tuple(by.values()), ", ".join(f"by[{name!r}]" for name in by)
        try:
            part = self._parts.get(by) if traits.get(_FIELDS) == fields else None
        except TypeError:  # Not hashable, so not a key.
            return False
        return part is not None and part._add_one(y_true, y_pred, weight, keys, traits)

    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        batch = batch.live(self._leaf()._ignore)
        if not batch.size:
            return together([])
        fields = ", ".join(batch.keys["by"])
        if traits.setdefault(_FIELDS, fields) != fields:
            raise InputError(
                f"the keys are {fields}, but were {traits[_FIELDS]}. Pass the same fields in the same order"
            )
        keys: list[Any] = []
        for name, column in batch.keys["by"].items():
            codes, values = _encode(batch.flat(column), name, traits)
            if not keys:
                groups, keys = codes, values if name == "by" else [(value,) for value in values]
            else:
                groups, pairs = _renumber(groups * len(values) + codes)
                keys = [(*keys[pair // len(values)], values[pair % len(values)]) for pair in pairs]
        self._check_room(keys, InputError)
        return self._prepare_parts(keys, batch, groups, traits)

    def _prepare_merge(self, other: Self) -> Commit:
        self._check_room(list(other._parts), MergeError)
        return super()._prepare_merge(other)

    def _check_room(self, keys: list[Any], error: type[ValueError]) -> None:
        new = [key for key in keys if key not in self._parts]
        room = self._max_slices - len(self._parts)
        if len(new) > room:
            raise error(
                f"by would make {len(self._parts) + len(new):,} slices, and max_slices is "
                f"{self._max_slices:,}: there is no room for {show(new[room])}. Use coarser keys, "
                "or raise max_slices"
            )

    def _combined(self, parts: Iterable[A]) -> A:
        traits = {noun: value for noun, value in self._traits.items() if not noun.startswith("slice ")}
        return self._template._merged(parts, traits)

    def _settings(self) -> dict[str, Any]:
        return {"template": self._template, "max_slices": self._max_slices}

    def _dump(self) -> State:
        keys = list(self)
        stored = [list(key) if isinstance(key, tuple) else key for key in keys]
        return State({"keys": stored}, {}, [self._parts[key]._dump() for key in keys])

    def _restore(self, state: State) -> None:
        require(len(state.children) <= self._max_slices, "it has too many slices")
        for stored, child in zip(state.values["keys"], state.children, strict=True):
            key = tuple(stored) if isinstance(stored, list) else stored
            plain = all(
                x is None or type(x) in (int, str) for x in (stored if isinstance(stored, list) else [stored])
            )
            require(plain and key not in self._parts, "a slice's key is malformed")
            self._parts[key] = self._template.empty()
            self._parts[key]._restore(child)


def _sort_key(key: Any) -> list[tuple[bool, bool, Any]]:
    return [(x is None, isinstance(x, str), x) for x in (key if isinstance(key, tuple) else [key])]


def _renumber(values: Array) -> tuple[Array, list[int]]:
    """Number the distinct values from 0; return the number of each entry, and the values."""
    found = distinct(values)
    return Vocabulary(found).find(values), found.tolist()


def _encode(rows: Rows, argument: str, traits: Traits) -> tuple[Array, list[Any]]:
    """`_renumber` for one field of keys, of which some may be missing."""
    gaps = rows.truth.missing()
    if gaps is not None:
        rows.keep(~gaps)
        codes, keys = _encode(rows, argument, traits) if rows.size else (np.empty(0, np.int64), [])
        groups = np.full(len(gaps), len(keys))
        groups[~gaps] = codes
        return groups, [*keys, None]
    values, names = rows.labels(argument, rows.truth, traits, f"slice keys in {argument}")
    return _renumber(values) if names is None else (values, names.tolist())
