"""Count a Dask data frame, or files, on a Dask cluster."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fourfold._errors import InputError, needs_extra
from fourfold.accumulators.interface import A

with needs_extra("dask"):
    from dask import delayed, is_dask_collection
    from distributed import default_client

    from fourfold.tables.job import Job
    from fourfold.tables.shards import Shard, find_columns
    from fourfold.tables.sources.discovery import open_shards
    from fourfold.tables.sources.files import File, SpooledPipe
    from fourfold.tables.sources.frames import Frame, to_arrow
    from fourfold.tables.subtotals import Subtotal, count, merge_subtotals, settle

__all__ = ["evaluate"]

_FAN_IN = 8


def evaluate(
    source: Any,
    template: A,
    *,
    y_true: str | Sequence[str],
    y_pred: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    sample_weight: str | None = None,
    client: Any = None,
) -> A:
    """Like `fourfold.evaluate`, with a task for each partition or shard, and a tree of merges.

    `source` is a Dask data frame, or paths that mean the same on every worker. The work runs on `client`,
    by default the current one, or else in Dask's threads. Tasks are pure, so the loss of a worker neither
    drops nor doubles a row.

    >>> import dask.dataframe as dd
    >>> import fourfold as ff
    >>> frame = dd.from_dict({"label": [1, 0, 1, 1], "guess": [1, 0, 0, 1]}, npartitions=2)
    >>> evaluate(frame, ff.Confusion(), y_true="label", y_pred="guess").accuracy()
    0.75
    """
    job = Job.create(template, y_true=y_true, y_pred=y_pred, by=by, time=time, sample_weight=sample_weight)
    state: A = _evaluate(source, job, client)
    return state


def _evaluate(source: Any, job: Job, client: Any) -> Any:
    if client is None:
        with suppress(ValueError):
            client = default_client()
    if is_dask_collection(source):
        if getattr(source, "ndim", None) != 2 or not hasattr(source, "columns"):
            raise InputError(f"source must be a Dask data frame or files, not {type(source).__name__}")
        found = find_columns(job.wanted, list(map(str, source.columns)), "the data frame")
        partitions = source[[source.columns[at] for at in sorted(set(found.values()))]].to_delayed()
        return settle(job, partial(_run, _count_partition, partitions, client))
    threads = sum(client.nthreads().values()) if client else os.cpu_count()
    with open_shards(source, job.wanted, threads or 1) as shards:
        if any(isinstance(shard, File) and isinstance(shard.path, SpooledPipe) for shard in shards):
            raise InputError("the workers of a cluster cannot read standard input or a pipe; give files")
        return settle(job, partial(_run, _count_shard, [_opaque(shard) for shard in shards], client))


def _run(
    count_part: Callable[[Job, Any, int], Subtotal], parts: list[Any], client: Any, job: Job
) -> Subtotal:
    shared = _opaque(job)
    subtotals = [delayed(count_part)(shared, part, index) for index, part in enumerate(parts)]
    while len(subtotals) > 1:
        groups = (subtotals[start : start + _FAN_IN] for start in range(0, len(subtotals), _FAN_IN))
        subtotals = [delayed(merge_subtotals)(shared, group) for group in groups]
    return subtotals[0].compute(scheduler=client) if subtotals else Subtotal(job)


def _opaque(value: object) -> Any:
    """Keep Dask from taking a dataclass apart to look for collections in it."""
    return delayed(value, traverse=False)


def _count_shard(job: Job, shard: Shard, index: int) -> Subtotal:
    return count(job, [shard])


def _count_partition(job: Job, frame: Any, index: int) -> Subtotal:
    name = f"partition {index}"
    return count(job, [Frame(name, to_arrow(frame, name, job.wanted))])
