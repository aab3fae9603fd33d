"""Merges scores into sorted bins.

A score's key is an int64 that sorts as the score does, and two keys share a bin when they agree above the
low `shift` bits. A bin is four floats: its lowest and highest score, its negatives and its positives.
Entries for many sketches lie in runs: for each sketch its negatives, and then its positives.
"""

import math
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.kernels.compiler import generic_helper, kernel

SHORT_RUN = 48  # Longer ones are left to NumPy's vectorised sort.
_HALF = 0x3FE0000000000000  # The bits of 0.5.
_END = 2**63 - 1  # No score has this key.


@generic_helper
def _key(score: float, mirrored: bool) -> Any:
    """`mirrored` folds scores above 0.5 through 1 - p, to resolve those near 1 like those near 0."""
    folded = min(score, 1.0 - score) if mirrored else score
    bits: Any = np.float64(abs(folded)).view(np.int64)
    key = -bits if folded < 0 else bits
    return (_HALF - key if score > 0.5 else key - _HALF) if mirrored else key


@kernel("const float64[:], boolean, int64[:]")
def to_keys(scores: Array, mirrored: bool, keys: Array) -> None:
    for i in range(len(scores)):
        keys[i] = _key(scores[i], mirrored)


@kernel("const T[:,:], const uint8[:,:], const W[:], const P[:], int64[:], T[:], W[:]")
def deal_rows(
    scores: Array, truth: Array, weight: Array, groups: Array, ends: Array, entries: Array, amounts: Array
) -> None:
    """Deal cells into runs, with a sketch for each group and column. `ends` come as zeros.

    Cells whose truth is 2, or whose weight is 0, go to one more run at the end.
    """
    u, columns, spare = np.uint64, scores.shape[1], len(ends) - 1
    for dealing in range(2):
        for i in range(len(scores)):
            first, counted = 0, True
            if groups is not None:
                first = groups[i] * columns
            if weight is not None:
                counted = weight[i] > 0
            for j in range(columns):
                run = u(2 * (first + j) + np.int64(truth[i, j]) if counted & (truth[i, j] < 2) else spare)
                at = u(ends[run])
                ends[run] += 1
                if dealing:
                    entries[at] = scores[i, j]
                    if weight is not None:
                        amounts[at] = weight[i]
        start = 0
        for run in range(0 if dealing else len(ends)):  # type: ignore[assignment]
            ends[run], start = start, start + ends[run]


@kernel("const float64[:,:], const int64[:,:], const int64[:], const W[:], int64[:], float64[:], float64[:]")
def deal_bins(
    bins: Array, spans: Array, groups: Array, factors: Array, starts: Array, entries: Array, amounts: Array
) -> None:
    """Deal whole sketches into runs: a bin's negatives at its lowest score, and its positives at its highest.

    `starts` are left at the runs' ends.
    """
    for i in range(len(spans)):
        factor = 1.0
        if factors is not None:
            factor = factors[i]
        for side in range(2):
            start = starts[2 * groups[i] + side]
            for j in range(spans[i, 1]):
                at, source = np.uint64(start + j), np.uint64(spans[i, 0] + j)
                entries[at], amounts[at] = bins[source, side], bins[source, 2 + side] * factor
            starts[2 * groups[i] + side] += spans[i, 1]


@kernel("const int64[:], T[:], W[:]")
def sort_short_runs(ends: Array, entries: Array, amounts: Array) -> None:
    start = 0
    for end in ends:
        for i in range(start + 1, end if end - start <= SHORT_RUN else start):
            while i > start and entries[i] < entries[i - 1]:
                entries[i], entries[i - 1] = entries[i - 1], entries[i]
                if amounts is not None:
                    amounts[i], amounts[i - 1] = amounts[i - 1], amounts[i]
                i -= 1
        start = end


@generic_helper
def _collect(
    entries: Array, amounts: Array, start: int, end: int, mirrored: bool, shift: int, names: Array, out: Array
) -> int:
    """Sum a sorted run into (lowest, highest, amount) for each bin, with no branch; return their number."""
    u, n, last, low, total, carry = np.uint64, -1, _END, 0.0, 0.0, 0.0
    for i in range(u(start), u(end)):
        score = np.float64(entries[i]) + 0.0  # No negative zero.
        name = _key(score, mirrored) >> shift
        new, last = name != last, name
        n += new
        low, total = score if new else low, 0.0 if new else total
        if amounts is not None:  # Kahan's summation.
            term = amounts[i] - (0.0 if new else carry)
            carry = ((total + term) - total) - term
            total += term
        else:
            total += 1.0
        names[u(n)], out[u(n), 0], out[u(n), 1], out[u(n), 2] = name, low, score, total
    names[n + 1] = _END
    return n + 1


@generic_helper
def _coarsen(bins: Array, start: int, end: int, most: int, mirrored: bool, shift: int) -> tuple[int, int]:
    """Drop the fewest more bits that leave at most `most` bins. Return their new end, and the shift."""
    gaps = np.zeros(65, np.int64)  # Neighbours stay apart while their highest differing bit is kept.
    for i in range(start + 1, end):
        differing = np.uint64(_key(bins[i - 1, 0], mirrored) ^ _key(bins[i, 0], mirrored))
        wide = differing >> np.uint64(32)
        top = np.float64(wide if wide else differing).view(np.int64) >> 52
        gaps[top - 1022 + (32 if wide else 0)] += 1
    size = end - start
    while size > most:
        shift += 1
        size -= gaps[shift]
    n, last = start - 1, np.int64(_END)
    for i in range(start, end):
        low, high, negatives, positives = bins[i, 0], bins[i, 1], bins[i, 2], bins[i, 3]
        name = _key(low, mirrored) >> shift
        if name == last:
            low, negatives, positives = bins[n, 0], negatives + bins[n, 2], positives + bins[n, 3]
        n, last = n + (name != last), name
        bins[n, 0], bins[n, 1], bins[n, 2], bins[n, 3] = low, high, negatives, positives
    return n + 1, shift


@kernel(
    "const float64[:,:], int64[:,:], const int64[:], const T[:], const W[:], int64, boolean, float64[:,:]"
)
def merge_runs(
    bins: Array,
    spans: Array,
    ends: Array,
    entries: Array,
    amounts: Array,
    most: int,
    mirrored: bool,
    out: Array,
) -> int:
    """Write sketches with their sorted runs added to `out`, and return the bins written.

    A span is a sketch's first bin, its number of bins and its least shift. Each is left describing `out`.
    """
    u, n, start, longest = np.uint64, 0, 0, 0
    for i in range(len(spans)):
        longest, start = max(longest, ends[2 * i + 1] - start), ends[2 * i + 1]
    names, runs, start = np.empty(longest + 2, np.int64), np.empty((longest + 2, 3)), 0
    for i in range(len(spans)):
        old, stop, shift, first = spans[i, 0], spans[i, 0] + spans[i, 1], spans[i, 2] & 63, n
        middle, end = ends[2 * i], ends[2 * i + 1]
        a, b = 0, _collect(entries, amounts, start, middle, mirrored, shift, names, runs) + 1
        _collect(entries, amounts, middle, end, mirrored, shift, names[b:], runs[b:])
        start = end
        own = _key(bins[u(old), 0], mirrored) >> shift if old < stop else _END
        while True:
            name = min(own, names[u(a)], names[u(b)])
            if name == _END:
                break
            low, high, negatives, positives = math.inf, -math.inf, 0.0, 0.0
            while own == name:
                low, high = min(low, bins[u(old), 0]), bins[u(old), 1]
                negatives, positives, old = negatives + bins[u(old), 2], positives + bins[u(old), 3], old + 1
                own = _key(bins[u(old), 0], mirrored) >> shift if old < stop else _END
            in_a, in_b = names[u(a)] == name, names[u(b)] == name
            low = min(low, runs[u(a), 0] if in_a else low, runs[u(b), 0] if in_b else low)
            high = max(high, runs[u(a), 1] if in_a else high, runs[u(b), 1] if in_b else high)
            out[u(n), 0], out[u(n), 1] = low, high
            out[u(n), 2] = negatives + (runs[u(a), 2] if in_a else 0.0)
            out[u(n), 3] = positives + (runs[u(b), 2] if in_b else 0.0)
            a, b, n = a + in_a, b + in_b, n + 1
        if n - first > most:
            n, shift = _coarsen(out, first, n, most, mirrored, shift)
        spans[i, 0], spans[i, 1], spans[i, 2] = first, n - first, shift
    return n


@kernel("const float64[:,:], const int64[:,:], float64[:,:]")
def pack(bins: Array, spans: Array, out: Array) -> None:
    source, target, n = bins.reshape(-1), out.reshape(-1), 0
    for i in range(len(spans)):
        for j in range(4 * spans[i, 1]):
            target[np.uint64(n + j)] = source[np.uint64(4 * spans[i, 0] + j)]
        n += 4 * spans[i, 1]
