"""What every accumulator shares: locking, updating in two steps, merging, comparing and saving."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from fourfold._errors import InputError, MergeError, StateError, show
from fourfold._types import Array, Label, Traits
from fourfold.inputs.batch import Batch, read_batch
from fourfold.inputs.containers.adapters import as_row
from fourfold.inputs.containers.tensors import unwrap
from fourfold.inputs.labels.rules import LabelRules
from fourfold.metrics.formulas import fill_setting
from fourfold.metrics.intervals import level_setting
from fourfold.metrics.names import Metric, parse
from fourfold.state import files
from fourfold.state.format import State, decode, encode, require

Commit: TypeAlias = Callable[[], None]
"""Applies a prepared change. It cannot fail on data, and must run before any other change."""

A = TypeVar("A", bound="Accumulator")


class Accumulator(ABC):
    """The calls that every accumulator has. It is public for type annotations, not for subclassing.

    A subclass supplies the underscore methods in the second half. They take no lock: the public methods of
    the outermost accumulator hold it, and that accumulator also holds the traits of all that it contains.
    """

    _types: ClassVar[dict[str, type["Accumulator"]]] = {}
    _stored_as: ClassVar[str]
    _traits: Traits
    _count: int
    _skipped: int

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        super().__init_subclass__()
        if stored_as is not None:
            cls._types[stored_as], cls._stored_as = cls, stored_as

    def __init__(self, traits: Traits) -> None:
        """Subclasses call this last. `traits` are those that the settings already settle."""
        self._initial_traits = traits
        self._lock = threading.RLock()
        self.reset()

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        mask: Any = None,
        class_axis: int | None = None,
        **keys: Any,
    ) -> Self:
        """Count a batch, truth first, and return self. A refused batch changes nothing.

        `mask` is true for rows to keep. `class_axis` names the axis of per-class scores when `y_pred` has
        more than two. `Sliced` also takes `by=`, and `Windowed` `time=`.
        """
        if sample_weight is None and mask is None and class_axis is None and not keys:
            if type(y_true) is not np.ndarray or type(y_pred) is not np.ndarray:
                y_true, y_pred = unwrap(y_true), unwrap(y_pred)
            if (
                type(y_true) is np.ndarray
                and type(y_pred) is np.ndarray
                and self._add_quickly(y_true, y_pred)
            ):
                return self
        batch = self._read(y_true, y_pred, sample_weight, mask, class_axis, **keys)
        if batch.size:
            with self._lock:
                traits = self._traits.copy()
                self._prepare(batch, traits)()
                self._traits = traits
        return self

    def update_one(self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, **keys: Any) -> Self:
        """Count one event and return self."""
        with self._lock:
            if self._add_one(y_true, y_pred, sample_weight, keys, self._traits):
                return self
        for argument, row in (("y_true", y_true), ("y_pred", y_pred)):
            if hasattr(row, "iloc") and row.ndim == 1:  # A row of a pandas frame, which names its columns.
                self._leaf()._rules.check_column_order(row.to_frame().T, argument)
        y_true, y_pred, keys = self._as_batch(y_true, y_pred, keys)
        weight = None if sample_weight is None else as_row(sample_weight, "sample_weight")
        return self.update(y_true, y_pred, sample_weight=weight, **keys)

    def compute(self, *names: str, zero_division: float | None = None) -> dict[str, float]:
        """Metrics by name, such as "f1_macro", all from one moment. Without names, the usual ones."""
        fill = fill_setting(zero_division)
        with self._lock:
            source = self._overall()
            names = names or source._default_names()
            values = source._compute(list(map(parse, names)), fill)
        return {name: values[i] for i, name in enumerate(names)}

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """`(low, high)` for the sampling error of a metric; NaN where the metric is undefined.

        Raises `InputError` with the reason if the state cannot support one, as with weights.
        """
        metric, level = parse(name), level_setting(level)
        with self._lock:
            return self._overall()._interval(metric, level)

    @property
    def count(self) -> int:
        """Rows counted, whatever their weights."""
        with self._lock:
            return self._totals()[0]

    @property
    def skipped(self) -> int:
        """Rows left out because a value was missing."""
        with self._lock:
            return self._totals()[1]

    @property
    def nbytes(self) -> int:
        """Bytes held in counts and labels."""
        with self._lock:
            return self._nbytes()

    def reset(self) -> Self:
        """Forget everything counted, discovered labels included, and return self."""
        with self._lock:
            self._traits = self._initial_traits.copy()
            self._count = self._skipped = 0
            self._clear()
        return self

    def empty(self) -> Self:
        """A new accumulator with the same settings."""
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__.copy()
        new._lock = threading.RLock()
        return new.reset()

    def copy(self) -> Self:
        """An independent accumulator with the same settings and counts."""
        with self._lock:
            return self._merged([self], self._traits)

    def __iadd__(self, other: Self) -> Self:
        if not isinstance(other, Accumulator):
            return NotImplemented
        _require_alike(self._description(), other._description())
        other = other.copy()  # Two locks are never held at once, so a += b cannot deadlock with b += a.
        with self._lock:
            for noun, value in other._traits.items():
                if self._traits.get(noun, value) != value:
                    raise MergeError(
                        f"cannot merge: the {noun} are {self._traits[noun]} in one and {value} in the other. "
                        "Count both from data of the same form"
                    )
            if self._totals()[0] + other._totals()[0] >= 2**63:
                raise MergeError("cannot merge: the count would pass 2**63 rows")
            self._prepare_merge(other)()
            self._traits |= other._traits
        return self

    def __add__(self, other: Self) -> Self:
        return self.copy().__iadd__(other)

    def __radd__(self, other: int) -> Self:
        return self.copy() if isinstance(other, int) and other == 0 else NotImplemented  # For sum().

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Accumulator):
            return NotImplemented
        return self._description() == other._description() and self._snapshot()[0].matches(
            other._snapshot()[0]
        )

    def to_bytes(self) -> bytes:
        """The whole state, for `fourfold.from_bytes`."""
        state, traits = self._snapshot()
        return encode({**self._description(), "traits": traits}, state)

    def save(self, path: files.PathLike) -> None:
        """Write the whole state, for `fourfold.load`. A crash leaves the old file or the new one."""
        files.write_atomically(path, self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<{self._signature()}: {self.count:,} rows>"

    def _signature(self) -> str:
        shown = (
            value._signature() if name == "template" else f"{name}={show(value)}"
            for name, value in self._settings().items()
            if value not in (None, [], "raise", "auto")
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _description(self) -> dict[str, Any]:
        settings = self._settings()
        if "template" in settings:
            settings["template"] = settings["template"]._description()
        return {"type": self._stored_as, "settings": settings}

    def _snapshot(self) -> tuple[State, Traits]:
        with self._lock:
            return self._dump(), self._traits.copy()

    def _merged(self, parts: Iterable[Self], traits: Traits) -> Self:
        """A new accumulator that holds `parts`, which have these settings and are already locked."""
        total = self.empty()
        total._traits = traits.copy()
        for part in parts:
            total._prepare_merge(part)()
        return total

    # What a subclass supplies.

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments in canonical form: JSON values, and a wrapper's `template`."""

    @abstractmethod
    def _clear(self) -> None:
        """Bind every attribute that holds counts to a new object. `empty` shares all the others."""

    @abstractmethod
    def _prepare(self, batch: Batch, traits: Traits) -> Commit:
        """Check, encode and allocate for a non-empty batch. Change nothing but `traits`, a working copy."""

    @abstractmethod
    def _prepare_merge(self, other: Self) -> Commit:
        """Prepare to add an accumulator with the same settings, and to share nothing with it afterwards."""

    @abstractmethod
    def _scale(self, factor: float) -> None:
        """Multiply the weight of every row counted by a factor from 0 to 1."""

    @abstractmethod
    def _dump(self) -> State:
        """A copy of what was counted, the same however it was batched."""

    @abstractmethod
    def _restore(self, state: State) -> None:
        """Fill an empty accumulator from a state that is not trusted: `require` its invariants."""

    @abstractmethod
    def _nbytes(self) -> int: ...

    @abstractmethod
    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        """Line up the arguments of `update`. It may depend on the settings only."""

    def _as_batch(self, y_true: Any, y_pred: Any, keys: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        """One event as the arguments of a batch of one."""
        truth = as_row(y_true, "y_true")
        if max(truth.shape) != 1:
            raise InputError(
                f"y_true has shape {truth.shape[1:]}, but update_one takes one label. Use update"
            )
        return truth, as_row(y_pred, "y_pred"), keys

    def _add_quickly(self, y_true: Array, y_pred: Array, /) -> bool:
        """A short cut like `_add_one` for a small batch. Unlike the rest, it takes the lock itself."""
        return False

    def _add_one(self, y_true: Any, y_pred: Any, weight: Any, keys: dict[str, Any], traits: Traits) -> bool:
        """A short cut: count one event if it is plainly valid and settles no trait. Say if it was."""
        return False

    def _prepare_groups(self, parts: Sequence[Self], batch: Batch, groups: Any, traits: Traits) -> Commit:
        """On a template: prepare each row of a batch for `parts[groups[row]]`. Every part gets a row."""
        pieces = batch.split(groups, len(parts))
        return together([part._prepare(piece, traits) for part, piece in zip(parts, pieces, strict=True)])

    def _totals(self) -> tuple[int, int]:
        """`count` and `skipped`."""
        return self._count, self._skipped

    def _leaf(self) -> "Leaf":
        """The accumulator itself, or a wrapper's innermost template."""
        return self._overall()

    @abstractmethod
    def _overall(self) -> "Leaf":
        """The accumulator itself, or everything in a wrapper merged."""


class Leaf(Accumulator):
    """An accumulator that holds counts itself and computes metrics from them."""

    _rules: LabelRules
    _ignore: Label | None
    _multilabel = False

    def _read(self, y_true: Any, y_pred: Any, weight: Any, mask: Any, class_axis: Any, **keys: Any) -> Batch:
        for key in keys:
            wrapper = {"by": ". Wrap it in Sliced", "time": ". Wrap it in Windowed"}.get(key, "")
            raise TypeError(f"{type(self).__name__} takes no {key}={wrapper}")
        self._rules.check_column_order(y_pred, "y_pred")
        return read_batch(y_true, y_pred, weight, mask, class_axis)

    def _overall(self) -> "Leaf":
        return self

    @abstractmethod
    def _default_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _compute(self, metrics: Sequence[Metric], fill: float | None) -> list[float]: ...

    @abstractmethod
    def _interval(self, metric: Metric, level: float) -> tuple[float, float]: ...


def together(commits: Sequence[Commit]) -> Commit:
    def commit() -> None:
        for step in commits:
            step()

    return commit


def _require_alike(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    if ours["type"] != theirs["type"]:
        raise MergeError(
            f"cannot merge a {ours['type']} with a {theirs['type']}. Start both from one template"
        )
    for name, value in ours["settings"].items():
        other = theirs["settings"][name]
        if name == "template":
            _require_alike(value, other)
        elif value != other:
            if isinstance(value, list) and isinstance(other, list) and value[:6] == other[:6]:
                at = next(
                    (i for i, pair in enumerate(zip(value, other, strict=False)) if pair[0] != pair[1]), None
                )
                at = min(len(value), len(other)) if at is None else at
                name, value, other = f"{name}[{at}:]", value[at:], other[at:]
            raise MergeError(
                f"cannot merge: {name} is {show(value)} in one and {show(other)} in the other. "
                "Start both from one template"
            )


def merge(accumulators: Iterable[A]) -> A:
    """Merge accumulators into a new one. It takes them one at a time, so a generator keeps memory flat.

    >>> import fourfold as ff
    >>> ff.merge([ff.Confusion().update([0, 1], [0, 1]), ff.Confusion().update([1], [1])]).matrix().tolist()
    [[1, 0], [0, 2]]
    """
    total = None
    for accumulator in accumulators:
        if not isinstance(accumulator, Accumulator):
            raise MergeError(f"cannot merge {show(accumulator)}, which is not an accumulator")
        total = accumulator.copy() if total is None else total.__iadd__(accumulator)
    if total is None:
        raise MergeError("there is nothing to merge. Pass at least one accumulator, such as template.empty()")
    return total


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """The accumulator that `to_bytes` encoded. Nothing in the data is unpickled or run.

    >>> import fourfold as ff
    >>> ff.from_bytes(ff.Confusion().update([0, 1], [0, 0]).to_bytes()).accuracy()
    0.5
    """
    if not isinstance(data, bytes):
        data = memoryview(data).tobytes()
    try:
        description, state = decode(data)
        accumulator = _build(description)
        traits = description["traits"]
        require(all(type(value) in (int, str) for value in traits.values()), "its traits are malformed")
        require(accumulator._traits.items() <= traits.items(), "its traits contradict its settings")
        accumulator._traits = traits
        accumulator._restore(state)
    except StateError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        require(False, f"its header is malformed ({type(error).__name__}: {error})")
    return accumulator


from_bytes.__module__ = "fourfold"  # Pickles name this function, so they must not depend on the layout.


def _build(description: dict[str, Any]) -> Accumulator:
    kind: Any = Accumulator._types.get(description["type"])
    if kind is None:
        raise StateError(f"this release has no accumulator {show(description['type'])}. Upgrade fourfold")
    settings = description["settings"]
    if "template" in settings:
        settings["template"] = _build(settings["template"])
    return kind(**settings)  # type: ignore[no-any-return]


def load(path: files.PathLike) -> Any:
    """The accumulator that `save` wrote to a file."""
    try:
        return from_bytes(files.read_state(path))
    except StateError as error:
        raise StateError(f"{path}: {error}") from None
