"""Planned look-ups, from a column of labels or keys to int64 codes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fourfold._types import Array, Label
from fourfold.inputs.containers.column import Column
from fourfold.inputs.forms import Unplanned, plan_array
from fourfold.inputs.labels.vocabulary import Vocabulary, as_label, twin_of
from fourfold.kernels.checking import IGNORED, MISSING, STRANGER, look_up, to_integers
from fourfold.kernels.hashing import Index

Encoder: TypeAlias = Callable[[Any], tuple[Array, int]]
"""Gives a flat column's codes, and a number no higher than the lowest of them."""

_REMEMBERED = 1 << 17


class Lookup(dict[Any, int]):
    """The code of any value: by default a label's position in the vocabulary, else its entry in `codes`.

    Other labels of the vocabulary's kind get `other`, and nulls `missing`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        codes: "Array | None" = None,
        *,
        other: int = STRANGER,
        missing: int = MISSING,
        ignore: Label | None = None,
    ) -> None:
        self.vocabulary, self.codes, self.other = vocabulary, codes, other
        self.missing, self.ignore, self.twin = missing, ignore, twin_of(ignore)

    def __missing__(self, value: Any) -> int:
        label = as_label(value)
        if label is None or label == self.twin:
            code = self.missing if value is None else STRANGER
        elif label == self.ignore:
            code = IGNORED
        elif (code := self.vocabulary.code(label)) < 0:
            code = self.other if isinstance(label, str) == self.vocabulary.text else STRANGER
        elif self.codes is not None:
            code = self.codes.item(code)
        if len(self) < _REMEMBERED and label is not None:
            self[label] = code
        return code

    def is_identity(self, example: Any) -> bool:
        """Whether columns like this hold their own codes, so that only their range is left to check."""
        if type(example) is not np.ndarray or example.dtype.kind not in "biu" or isinstance(self.twin, int):
            return False
        wraps = example.dtype.kind == "u" and example.itemsize == 8 and self.ignore is not None
        return self.vocabulary.first == 0 and self.codes is None and not wraps

    def plan(self, example: Any) -> Encoder:
        if type(example) is np.ndarray:
            return self._plan_numbers(example)
        if type(example.values) is not np.ndarray:
            raise Unplanned
        encode = self._plan_numbers(example.values) if example.names is None else None
        last: Any = (None,)  # The blocks of a batch share their names, as do batches of categories.

        def read(column: Column) -> tuple[Array, int]:
            nonlocal last
            if encode is None:
                if column.names is not last[0]:
                    table = list(map(self.__getitem__, column.names))  # type: ignore[arg-type]
                    last = column.names, np.array(table), min(table)
                codes, lowest = last[1].take(column.values), last[2]
            else:
                codes, lowest = encode(column.values)
            if column.absent is None:
                return codes, lowest
            np.putmask(codes, column.absent, self.missing)
            return codes, min(lowest, self.missing)

        return read

    def _plan_numbers(self, example: Array) -> Encoder:
        encode = self._plan_integers()
        if example.dtype.kind in "bi" or (example.dtype.kind == "u" and example.itemsize < 8):
            convert = plan_array(example, np.int64)
            return encode if convert is None else lambda values: encode(convert(values))
        if example.dtype.kind == "u":

            def read_unsigned(values: Array) -> tuple[Array, int]:
                codes, lowest = encode(whole := values.astype(np.int64))
                return np.where(whole < 0, STRANGER, codes), min(lowest, whole.min(initial=0), 0)

            return read_unsigned
        floats = plan_array(example)
        to_whole = to_integers.unchecked((example if floats is None else floats(example[:0])).dtype)

        def read_floats(values: Array) -> tuple[Array, int]:
            values, whole = values if floats is None else floats(values), np.empty(len(values), np.int64)
            if to_whole(values, whole):
                return encode(whole)
            codes, lowest = encode(whole)
            np.putmask(codes, whole != values, STRANGER)
            np.putmask(codes, values != values, self.missing)
            return codes, min(lowest, self.missing, STRANGER)

        return read_floats

    def _plan_integers(self) -> Encoder:
        """Through a table indexed by the label, or by its number in a hash table if they lie far apart."""
        labels = np.empty(0, np.int64) if self.vocabulary.text else self.vocabulary.labels
        codes = (np.arange(len(labels)) if self.codes is None else self.codes)[: len(labels)]
        if isinstance(self.twin, int):
            others = labels != self.twin
            labels, codes = np.append(labels[others], self.twin), np.append(codes[others], STRANGER)
        ignoring, ignore = isinstance(self.ignore, int), self.ignore if isinstance(self.ignore, int) else 0
        other = STRANGER if self.vocabulary.text else self.other
        low, high = (int(labels.min()), int(labels.max())) if len(labels) else (0, 0)
        if high - low > 8 * len(labels) + 4096:
            index, table = Index.of(labels[None]), np.append(codes, other)

            def search(values: Array) -> tuple[Array, int]:
                out = table.take(index.number(values[None]))
                if ignoring:
                    np.putmask(out, values == ignore, IGNORED)
                return out, out.min(initial=0)

            return search
        table, run = np.full(high - low + 2, other), look_up.unchecked()
        table[labels - low] = codes

        def read(values: Array) -> tuple[Array, int]:
            out = np.empty(len(values), np.int64)
            return out, run(values, low, table, ignoring, ignore, out)

        return read
