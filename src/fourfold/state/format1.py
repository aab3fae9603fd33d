"""Turns a state of format version 1, with a node for each slice and bucket, into today's shared arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.state.format import Dump, require

_EXPIRED, _DROPPED = 1 - 2**63, 2 - 2**63
Part = tuple[tuple[tuple[str, Any], ...], int, int, Dump | None]
"""Its fields with their keys or bucket, the rows that it counted and skipped, and its leaf's node."""


def migrate(description: dict[str, Any], root: Dump) -> Dump:
    parts, leaf = list(_parts(description, root, ())), description
    while "template" in leaf["settings"]:
        leaf = leaf["settings"]["template"]
    if leaf is not description:
        parts = [part for part in parts if part[1] or part[2]]
    nodes = [node if count or leaf is description else None for _, count, _, node in parts]
    dump = _JOINERS[leaf["type"]](leaf["settings"], nodes, leaf is not description)
    dump.values["count"] = sum(count for _, count, _, node in parts if node is not None)
    dump.values["skipped"] = sum(skipped for _, _, skipped, _ in parts)
    if leaf is not description:
        fields = max((place for place, *_ in parts), key=len, default=())
        coordinates, dump.values["keys"] = np.zeros((len(parts), len(fields)), np.int64), []
        for at, (field, _) in enumerate(fields):
            column: Any = [place[at][1] if at < len(place) else None for place, *_ in parts]
            keys = [] if field == "time" else list(dict.fromkeys(key for key in column if key is not None))
            codes = {key: code for code, key in enumerate([None, *keys])}
            coordinates[:, at] = column if field == "time" else [codes[key] for key in column]
            dump.values["keys"].append([field, keys])
        weighted = [node is not None and node.arrays["counts"].dtype.kind == "f" for node in nodes]
        rows = [
            (count, skipped, floats) for (_, count, skipped, _), floats in zip(parts, weighted, strict=True)
        ]
        dump.arrays |= {"parts": coordinates, "part_rows": np.array(rows, np.int64).reshape(-1, 3)}
    return dump


def _parts(description: dict[str, Any], node: Dump, place: tuple[tuple[str, Any], ...]) -> Iterator[Part]:
    if description["type"] == "Sliced":
        keys = [key if isinstance(key, list) else [key] for key in node.values["keys"]]
        require(len(set(map(len, keys))) <= 1, "a slice's key is malformed")
        places = [place + tuple(("by", field) for field in key) for key in keys]
    elif description["type"] == "Windowed":
        buckets = node.values["buckets"]
        require(
            all(type(bucket) is int and bucket > _DROPPED for bucket in buckets), "its buckets are malformed"
        )
        places = [(*place, ("time", bucket)) for bucket in buckets]
        yield (*place, ("time", _EXPIRED)), node.natural("expired"), node.natural("skipped"), None
        yield (*place, ("time", _DROPPED)), node.natural("dropped"), 0, None
    else:
        yield place, node.natural("count"), node.natural("skipped"), node
        return
    for inner, child in zip(places, node.children, strict=True):
        yield from _parts(description["settings"]["template"], child, inner)


def _confusion(settings: dict[str, Any], nodes: list[Dump | None], wrapped: bool) -> Dump:
    dump, declared = Dump(), 2 if settings.get("threshold") is not None else settings["labels"]
    if declared is None:
        labels = dump.values["labels"] = sorted({x for node in nodes if node for x in node.values["labels"]})
        positions = {label: at for at, label in enumerate(labels)}
    size = len(labels if declared is None else range(declared) if isinstance(declared, int) else declared)
    cells, counts, columns = [], [], []
    for node in nodes:
        own = [] if node is None or declared is not None else node.values["labels"]
        codes = np.arange(size) if declared is not None else np.array([positions[x] for x in own], np.int64)
        columns.append(
            len(own) and type(own[0]) is int and int(np.argmin(np.isin(np.arange(len(own) + 1), own)))
        )
        if node is None:
            places = amounts = np.empty(0, np.int64)
        elif "cells" in node.arrays:
            amounts = node.counts("counts", None)
            truth, pred = np.divmod(node.array("cells", "i", len(amounts)), max(len(codes), 1))
            require(bool((truth >= 0).all()), "its cells are out of order")
            places = codes[truth] * size + codes[pred]
        else:  # TP, FP and FN.
            amounts = node.counts("counts", 3, len(codes))[[0, 2, 1]].ravel()
            places = np.concatenate([codes * (size + 1), codes + size * size, codes + size * (size + 1)])
        cells.append(places[amounts > 0])
        counts.append(amounts[amounts > 0])
    hits = _stacked(nodes, "hits", np.zeros(len(settings.get("top_k", ())), np.int64))
    dump.arrays = {"cells": _joined(cells), "counts": _joined(counts), "hits": hits, "sizes": _sizes(cells)}
    if wrapped and declared is None:
        dump.arrays["columns"] = np.array(columns, np.int64)
    return dump


def _multilabel(settings: dict[str, Any], nodes: list[Dump | None], wrapped: bool) -> Dump:
    size = settings["labels"] if isinstance(settings["labels"], int) else len(settings["labels"])
    shapes = {"counts": (4, size), "outcomes": (0, 4), "rows": (0,)}
    arrays = {name: _stacked(nodes, name, np.zeros(shape, np.int64)) for name, shape in shapes.items()}
    return Dump({}, arrays | {"sizes": _sizes([node.arrays["rows"] if node else () for node in nodes])})


def _scores(settings: dict[str, Any], nodes: list[Dump | None], wrapped: bool) -> Dump:
    nodes = [node if node and node.arrays else None for node in nodes]
    if (example := next(filter(None, nodes), None)) is None:
        return Dump()
    dump = Dump()
    for name, array in example.arrays.items():
        dump.arrays[name] = _stacked(
            nodes, name, np.zeros(array[:0].shape if name in ("edges", "counts") else array.shape, np.int64)
        )
    if example.children:
        inner = {"labels": settings["labels"] or len(example.arrays["sizes"])}
        join = _multilabel if settings["multilabel"] else _confusion
        dump.children = [join(inner, [node and node.children[0] for node in nodes], wrapped)]
    return dump


def _stacked(nodes: list[Dump | None], name: str, blank: Array) -> Array:
    return np.concatenate([blank[:0], *(node.arrays[name] if node else blank for node in nodes)])


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def _sizes(arrays: list[Any]) -> Array:
    return np.array(list(map(len, arrays)), np.int64)


_JOINERS = {"Confusion": _confusion, "MultiLabel": _multilabel, "Scores": _scores}
