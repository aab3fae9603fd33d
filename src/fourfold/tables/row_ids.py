"""Ids for rows that are each their own group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fourfold.tables.shards import RawRows, Shard, Wanted

ROW_ID = "\0row"
"""The column that `numbered` adds. No file has one of this name."""


@dataclass(frozen=True)
class _Numbered:
    shard: Shard
    first: int

    def read(self, wanted: Wanted) -> Iterator[RawRows]:
        start = self.first
        for batch in self.shard.read(wanted):
            ids, start = pa.array(np.arange(start, start + batch.rows)), start + batch.rows
            yield batch._replace(columns=batch.columns | {ROW_ID: ids})


def numbered(shards: Sequence[Shard]) -> list[Shard]:
    """Whole files, whose rows go by their position and by the file's place in the alphabet.

    So the ids depend neither on the number of workers nor on the order in which the files were given.
    """
    ordered = sorted(shards, key=lambda shard: getattr(shard, "name", ""))
    return [_Numbered(shard, place << 40) for place, shard in enumerate(ordered)]
