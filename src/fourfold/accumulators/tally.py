"""One thread's share of a batch for `Confusion`: checked and counted, but not yet added to anything."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fourfold._errors import InputError
from fourfold._types import Array, Traits
from fourfold.accumulators.table import Table
from fourfold.inputs import reduce
from fourfold.inputs.batch import CHUNK_ROWS, CHUNK_VALUES, Batch
from fourfold.inputs.containers.column import Column
from fourfold.inputs.containers.tensors import to_numpy
from fourfold.inputs.labels.rules import LabelRules
from fourfold.inputs.labels.vocabulary import Extension, Vocabulary
from fourfold.inputs.rows import Labels, Rows
from fourfold.kernels.counting import count_binary, count_groups, count_pairs

MAX_DISCOVERED = 1_000_000


class Reader:
    """How a `Confusion` turns rows into pairs of class codes. It holds settings only."""

    def __init__(self, rules: LabelRules, threshold: float | None, top_k: tuple[int, ...]) -> None:
        self.rules, self.threshold, self.top_k = rules, threshold, top_k
        self.ignoring = isinstance(rules.ignore, int)
        self.ignore = rules.ignore if self.ignoring else 0
        self.plain = threshold is None and not top_k
        """Whether an array of labels, with no more ado, is a valid prediction."""

    def check_form(self, batch: Batch) -> None:
        columns, declared = batch.columns, self.rules.declared
        if columns and self.threshold is not None:
            raise InputError(
                f"y_pred has {columns} per-class scores a row, but threshold= is for one binary score. "
                "Pass the positive class's column, or leave threshold= out"
            )
        if columns and declared is not None and columns != declared.size:
            raise InputError(
                f"y_pred has {columns} scores a row, but there are {declared.size} labels. "
                "Give one column for each label, in their order"
            )

    def read(self, rows: Rows, columns: int, labels: Extension, traits: Traits) -> "Pairs":
        """Check a chunk, and leave in `rows` those that are counted."""
        scores, passed = rows.pred.values, False
        on_host = type(scores) is np.ndarray
        if columns:
            if rows.pred.names is not None and (live := rows.live(self.rules.ignore)) is not None:
                rows.pred = rows.pred.without(np.broadcast_to(~live[:, None], scores.shape))
            scores = rows.numbers("y_pred", rows.pred) if on_host else scores
            rows.pred = reduce.best_column(scores, rows.pred.absent)
        elif not on_host and self.threshold is not None:
            rows.pred, passed = reduce.passes_on_device(scores, self.threshold), True
        elif not on_host:
            rows.pred = Column(to_numpy(scores))
        pairs = Pairs(rows.sift(self.rules.ignore, self.rules.missing), rows.size)
        if not rows.size:
            return pairs
        if self.top_k and not columns:
            raise InputError(
                "top_k= needs per-class scores, but y_pred has the shape of y_true. Pass the scores"
            )
        pairs.weight = rows.weights()
        if self.threshold is not None:
            pairs.truth = self.rules.is_positive(rows, traits).astype(np.int64)
            pred = (
                rows.pred.values
                if passed
                else reduce.passes(rows.numbers("y_pred", rows.pred), self.threshold)
            )
            pairs.pred = pred.astype(np.int64)
        elif columns:
            self._read_scores(rows, scores, labels, traits, pairs)
        else:
            truth, pred = rows.labels("y_true", rows.truth, traits), rows.labels("y_pred", rows.pred, traits)
            if self.rules.declared is None:
                _discover(truth, pred, labels, pairs)
            else:
                pairs.truth = self.rules.encode(rows, "y_true", rows.truth, truth)
                pairs.pred = self.rules.encode(rows, "y_pred", rows.pred, pred)
        return pairs

    def _read_scores(
        self, rows: Rows, scores: Any, labels: Extension, traits: Traits, pairs: "Pairs"
    ) -> None:
        columns = scores.shape[-1]
        found = rows.labels("y_true", rows.truth, traits)
        if self.rules.declared is not None:
            truth = self.rules.encode(rows, "y_true", rows.truth, found)
        else:
            truth = found.values
            if found.names is not None or truth.view(np.uint64).max() >= columns:
                bad = (truth.view(np.uint64) >= columns) | (found.names is not None)
                remedy = (
                    f", but the columns of y_pred are the classes 0 to {columns - 1}. Set labels= or ignore="
                )
                raise rows.refuse("y_true", rows.truth, bad, remedy)
        pairs.truth, pairs.pred = truth, rows.pred.values
        if self.top_k:
            pairs.ranks = reduce.ranks(
                scores, np.arange(rows.size) if rows.kept is None else rows.kept, truth
            )
        if self.rules.declared is None and (labels.first != 0 or labels.size < columns):
            if pairs.drop_weightless() is not None and not len(pairs.truth):
                return
            codes = labels.encode(np.arange(columns))
            pairs.truth, pairs.pred = codes[pairs.truth], codes[pairs.pred]


class Pairs:
    """A checked chunk. `count` includes rows of weight 0, which the arrays may leave out."""

    __slots__ = ("count", "pred", "ranks", "skipped", "truth", "weight")

    def __init__(self, skipped: int, count: int) -> None:
        self.skipped, self.count = skipped, count
        self.truth = self.pred = _NO_CODES
        self.weight: Array | None = None
        self.ranks: Array | None = None

    def drop_weightless(self) -> "Array | None":
        if self.weight is None or self.weight.all():
            return None
        keep = np.flatnonzero(self.weight)
        self.truth, self.pred, self.weight = self.truth[keep], self.pred[keep], self.weight[keep]
        self.ranks = None if self.ranks is None else self.ranks[keep]
        return keep


_NO_CODES: Array = np.empty(0, np.int64)


def _discover(truth: Labels, pred: Labels, labels: Extension, pairs: Pairs) -> None:
    pairs.truth, pairs.pred = truth.values, pred.values
    dropped = pairs.drop_weightless() is not None
    sides = []
    for values, names in ((pairs.truth, truth.names), (pairs.pred, pred.names)):
        if names is not None and dropped:
            used, values = np.unique(values, return_inverse=True)
            names = names[used]
        sides.append(labels.encode(values) if names is None else labels.encode(names)[values])
    pairs.truth, pairs.pred = sides


class Tally:
    """Keeps the pairs themselves until there are more of them than a table has cells, and then a table.

    So a small batch never pays for classes², and a large one allocates nothing in proportion to its rows.
    """

    def __init__(
        self, reader: Reader, known: Vocabulary, wants_matrix: Callable[[int, type[ValueError]], bool]
    ) -> None:
        self.reader, self.labels, self.wants_matrix = reader, Extension(known), wants_matrix
        self.pending: list[Pairs] = []
        self.table: Table | None = None
        self.hits: Any = 0
        self.count = self.skipped = 0
        self.weighted = False

    def fill(self, batch: Batch, start: int, stop: int, traits: Traits) -> "Tally":
        plain = self._is_plain(batch)
        # What needs no conversion can go in longer chunks, so that threads wait less for the GIL.
        ready = batch.index is None and _is_ready(batch.truth.values, np.int64)
        limit = CHUNK_ROWS * (16 if ready and plain and _is_ready(batch.pred.values, np.int64) else 1)
        values = CHUNK_VALUES * (4 if ready and _is_ready(batch.pred.values, np.float32) else 1)
        for rows in batch.chunks(start, stop, limit, values):
            if plain and self.table is not None and self._count_directly(rows, self.table):
                continue
            for piece in _pieces(rows):
                self._add(self.reader.read(piece, batch.columns, self.labels, traits), stop - start)
        return self

    def _is_plain(self, batch: Batch) -> bool:
        """Whether the batch is two arrays of integer labels, or of a few strings, and nothing else."""
        if batch.columns or batch.weight or batch.mask or not self.reader.plain:
            return False
        sides = (batch.truth, batch.pred)
        if any(type(side.values) is not np.ndarray or side.absent is not None for side in sides):
            return False
        if all(side.names is None for side in sides):
            return all(np.can_cast(side.values.dtype, np.int64) for side in sides)
        return self.reader.rules.ignore is None and all(0 < len(side.names or ()) <= 256 for side in sides)

    def _count_directly(self, rows: Rows, table: Table) -> bool:
        """Count a plain chunk if its labels are all known, and say whether they were."""
        first, size, reader = self.labels.first, self.labels.size, self.reader
        truth, pred = rows.truth.values, rows.pred.values
        if rows.truth.names is not None:
            first = 0
            truth, pred = (
                np.array(
                    [self.labels.code(name) if type(name) is str else -1 for name in side.names or ()]
                ).take(side.values)
                for side in (rows.truth, rows.pred)
            )
        if first is None or not table.joint:
            return False
        if first == 0 and size == 2 and not reader.ignoring:
            dtype = np.uint8 if truth.dtype.char in "?B" and pred.dtype.char in "?B" else np.int64
            truth, pred = np.ascontiguousarray(truth, dtype), np.ascontiguousarray(pred, dtype)
            counted = count_binary[truth.dtype](truth, pred, table.cells)
        else:
            truth, pred = np.ascontiguousarray(truth, np.int64), np.ascontiguousarray(pred, np.int64)
            counted = count_pairs[table.cells.dtype](
                truth, pred, first, size, reader.ignoring, reader.ignore, table.cells
            )
        self.count += max(counted, 0)
        return bool(counted >= 0)

    def _add(self, pairs: Pairs, rows_in_all: int) -> None:
        self.count += pairs.count
        self.skipped += pairs.skipped
        self.weighted |= pairs.weight is not None
        if pairs.ranks is not None:
            hit = pairs.ranks < np.array(self.reader.top_k)[:, None]
            self.hits = self.hits + (hit if pairs.weight is None else hit * pairs.weight).sum(1)
        size = self.labels.size
        joint = self.wants_matrix(size, InputError)
        if self.table is None and rows_in_all <= max(CHUNK_ROWS, size * size if joint else size):
            self.pending.append(pairs)
            return
        if self.table is None:
            # A large matrix is counted much faster if it takes half as much of the cache.
            self.table = Table.zeros(0, joint, np.int32 if size > 256 and rows_in_all < 2**31 else np.int64)
        self.table = self.table.fitted(size, joint, self.weighted)
        self.table.add_rows(pairs.truth, pairs.pred, pairs.weight)

    def add_to(self, table: Table, fresh: Array) -> None:
        """Add everything to a table in which this tally's new labels have the codes `fresh`."""
        known, codes = self.labels.known.size, None
        if len(fresh) and (fresh != np.arange(known, known + len(fresh))).any():
            codes = np.concatenate([np.arange(known), fresh])
        for pairs in self.pending:
            truth, pred = (
                (pairs.truth, pairs.pred) if codes is None else (codes[pairs.truth], codes[pairs.pred])
            )
            table.add_rows(truth, pred, pairs.weight)
        if self.table is not None:
            table.add(self.table, known + len(fresh), codes)


def tally_groups(
    reader: Reader, labels: Extension, batch: Batch, groups: Array, n: int, traits: Traits
) -> "tuple[Array, Array] | None":
    """For unweighted rows in `n` groups, each group's matrix and its number of skipped rows, in one pass.

    None if the matrices would be much larger than the batch.
    """
    cells, skipped, start = np.zeros((n, 0, 0), np.int64), np.zeros(n, np.int64), 0
    for rows in batch.chunks(0, batch.size):
        own = groups[start : start + rows.size]
        start += rows.size
        live = rows.live(reader.rules.ignore)
        pairs = reader.read(rows, batch.columns, labels, traits)
        kept = own if rows.kept is None else own[rows.kept]
        if pairs.skipped:
            skipped += np.bincount(own if live is None else own[live], minlength=n) - np.bincount(
                kept, minlength=n
            )
        if n * labels.size**2 > max(CHUNK_ROWS, batch.size):
            return None
        if labels.size > cells.shape[1]:
            grown = np.zeros((n, labels.size, labels.size), np.int64)
            grown[:, : cells.shape[1], : cells.shape[1]] = cells
            cells = grown
        count_groups(np.ascontiguousarray(kept), pairs.truth, pairs.pred, cells)
    return cells, skipped


def _is_ready(values: Any, dtype: Any) -> bool:
    return type(values) is np.ndarray and values.dtype == dtype and values.flags.c_contiguous


def _pieces(rows: Rows) -> Iterator[Rows]:
    """Cut a long chunk of plain labels, meant for the direct path, back to the usual length."""
    if rows.size <= CHUNK_ROWS:
        yield rows
        return
    for start in range(0, rows.size, CHUNK_ROWS):
        truth, pred = (Column(c.values[start : start + CHUNK_ROWS], c.names) for c in (rows.truth, rows.pred))
        yield Rows(truth, pred, None, None, rows.shape, rows.origin + start)
