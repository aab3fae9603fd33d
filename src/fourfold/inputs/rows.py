"""A flat chunk of a batch, and the checks on its values. Errors name the row as the caller numbers it."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fourfold._errors import InputError, bad_entry, show
from fourfold._types import Array, Label, Traits
from fourfold.inputs.containers.column import Column
from fourfold.inputs.labels.vocabulary import as_label, as_number, distinct, kind_of

MAX_WEIGHT = 1e100  # Sums of weights, and products of two sums, stay finite.

_INTEGER = re.compile(r"-?[0-9]{1,18}")


class Labels(NamedTuple):
    """Checked labels: int64 `values`, or positions in `names`, which are then distinct strings, all used."""

    values: Array
    names: "Array | None" = None


@dataclass(slots=True)
class Rows:
    truth: Column
    pred: Column
    """The only column that may still be on a device."""
    weight: Column | None
    mask: Column | None
    shape: tuple[int, ...]
    """The shape of the whole batch."""
    origin: "int | Array"
    """Where the chunk lay in the batch: its first flat position, or every one."""
    kept: "Array | None" = None
    """The positions in the chunk of the rows that are left; None for all."""

    @property
    def size(self) -> int:
        return len(self.truth.values)

    def refuse(self, argument: str, column: Column, bad: Array, remedy: str) -> InputError:
        """The error for the first true entry of `bad`. `remedy` follows the row's number directly."""
        entry = np.unravel_index(int(bad.argmax()), bad.shape)
        row = int(entry[0] if self.kept is None else self.kept[entry[0]])
        row = self.origin + row if isinstance(self.origin, int) else int(self.origin[row])
        place = row if len(self.shape) == 1 else tuple(map(int, np.unravel_index(row, self.shape)))
        return bad_entry(
            argument, place, int(entry[1]) if len(entry) > 1 else None, column.item(entry), remedy
        )

    def live(self, ignore: Label | None) -> "Array | None":
        """True where the mask keeps an entry and its truth is not `ignore`; None if nothing can drop one."""
        keep = None
        if self.mask is not None:
            keep = self._booleans(self.mask)
        if ignore is None:
            return keep
        # Against labels of the other kind, ignore=255 would let "255" be counted without a word.
        twin = str(ignore) if isinstance(ignore, int) else int(ignore) if _INTEGER.fullmatch(ignore) else None
        if twin is not None and (found := self._truth_is(twin)) is not None:
            found = found if keep is None else (found.T & keep.T).T
            if found.any():
                raise self.refuse(
                    "y_true", self.truth, found, f", but ignore is {show(ignore)}. Set ignore={twin!r}"
                )
        if (found := self._truth_is(ignore)) is None:
            return keep
        return np.asarray(~found if keep is None else (~found.T & keep.T).T)

    def _truth_is(self, label: Label) -> "Array | None":
        """True where the truth is `label`; None if it cannot be anywhere."""
        values, names, absent = self.truth.values, self.truth.names, self.truth.absent
        if isinstance(label, str) if names is None else label not in names:
            return None
        found = values == (label if names is None else names.index(label))
        return np.asarray(found if absent is None else found & ~absent)

    def _booleans(self, mask: Column) -> Array:
        values, bad = mask.values, mask.absent
        if mask.names is not None:
            values = np.array([label if (label := as_label(name)) in (0, 1) else -1 for name in mask.names])[
                values
            ]
        if values.dtype != bool:
            odd = (values != 0) & (values != 1)
            bad = odd if bad is None else odd | bad
        if bad is not None and bad.any():
            raise self.refuse(
                "mask", mask, bad, ". A mask is true or 1 for rows to keep, and else false or 0"
            )
        return np.asarray(values, bool)

    def sift(self, ignore: Label | None, missing: str) -> int:
        """Drop the rows that are masked out, ignored or missing, and return how many were missing."""
        keep = self.live(ignore)
        skipped = 0
        for argument, column in (
            ("y_true", self.truth),
            ("y_pred", self.pred),
            ("sample_weight", self.weight),
        ):
            if column is None or (gaps := column.missing()) is None:
                continue
            if keep is not None:
                gaps = (gaps.T & keep).T
            if missing == "raise" and gaps.any():
                remedy = ', a missing value (NaN, None or null). Fill it in, or set missing="skip"'
                raise self.refuse(argument, column, gaps, remedy)
            gaps = np.asarray(gaps.reshape(self.size, -1).any(-1))
            skipped += int(np.count_nonzero(gaps))
            keep = ~gaps if keep is None else keep & ~gaps
        self.mask = None
        if keep is not None:
            self.keep(keep)
        return skipped

    def keep(self, wanted: Array) -> None:
        if wanted.all():
            return
        positions = np.flatnonzero(wanted)

        def take(values: Any) -> Any:
            return values[positions]

        self.kept = positions if self.kept is None else self.kept[positions]
        self.truth, self.pred = self.truth.map(take), self.pred.map(take)
        self.weight, self.mask = self.weight and self.weight.map(take), self.mask and self.mask.map(take)

    def numbers(self, argument: str, column: Column) -> Array:
        """The column as float32 if it came so or narrower, else as float64."""
        values = column.values
        if column.names is None and values.dtype.kind in "biuf":
            return np.asarray(values if values.dtype.kind == "f" else values.astype(np.float64))
        numbers = np.full(values.shape, np.nan)
        if column.names is not None:
            numbers = np.array([as_number(name) for name in column.names])[values]
        bad = np.isnan(numbers) if column.absent is None else np.isnan(numbers) & ~column.absent
        if bad.any():
            raise self.refuse(argument, column, bad, ", which is not a real number. Convert the column first")
        return numbers

    def weights(self) -> "Array | None":
        """The checked weights, as contiguous float64."""
        if self.weight is None:
            return None
        weights = np.ascontiguousarray(self.numbers("sample_weight", self.weight), np.float64)
        if weights.size and not (weights.min() >= 0 and weights.max() <= MAX_WEIGHT):
            bad = ~((weights >= 0) & (weights <= MAX_WEIGHT))
            remedy = f". Weights must be finite (at most {MAX_WEIGHT:g}) and not negative"
            raise self.refuse("sample_weight", self.weight, bad, remedy)
        return weights

    def labels(self, argument: str, column: Column, traits: Traits, noun: str = "labels") -> Labels:
        """A sifted column with at least one row, as labels of the kind that `traits[noun]` records."""
        if column.names is None:
            labels, kind = Labels(self._integers(argument, column, noun)), "integers"
            strays = np.ones(1, bool) if traits.setdefault(noun, kind) != kind else None
        else:
            codes = np.ascontiguousarray(column.values, np.int64)
            used = distinct(codes)
            if used[-1] >= len(used):
                position = np.zeros(len(column.names), np.int64)
                position[used] = np.arange(len(used))
                codes = position.take(codes)
            names = [as_label(column.names[code]) for code in used.tolist()]
            if None in names:
                raise self._not_a_label(argument, column, np.array([x is None for x in names])[codes], noun)
            kinds = np.array([kind_of(name) for name in names])
            odd = kinds != traits.setdefault(noun, str(kinds[codes[0]]))
            strays = odd[codes] if odd.any() else None
            if kinds[0] == "strings" or strays is not None:
                labels = Labels(codes, np.array(names, object))
            else:
                labels = Labels(np.array(names, np.int64)[codes])
        if strays is not None:
            remedy = f", but the other {noun} are {traits[noun]}. Use all integers or all strings"
            remedy += ", in positive= and labels= too" * (noun == "labels")
            raise self.refuse(argument, column, strays, remedy)
        return labels

    def _integers(self, argument: str, column: Column, noun: str) -> Array:
        values = column.values
        bad = None
        if values.dtype.kind == "f":
            bad = (values != np.floor(values)) | (np.abs(values) >= 2.0**63)
        elif values.dtype == np.uint64:
            bad = values >= 2**63
        elif values.dtype.kind not in "biu":
            bad = np.ones(1, bool)
        if bad is not None and bad.any():
            raise self._not_a_label(argument, column, bad, noun)
        return np.ascontiguousarray(values, np.int64)

    def _not_a_label(self, argument: str, column: Column, bad: Array, noun: str) -> InputError:
        remedy = "Convert them first"
        if argument == "y_pred" and isinstance(column.item(int(bad.argmax())), float):
            remedy = "For binary scores set threshold=; per-class scores need one more axis than y_true"
        return self.refuse(argument, column, bad, f", but {noun} are 64-bit integers or strings. {remedy}")
