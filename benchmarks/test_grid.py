"""Every form of call against the fastest library that does the same work, or else half the line.

| Variable | Meaning |
|---|---|
| `GRID_ONLY` | Only the cells whose names hold all of these texts, as in `"Scores,polars,256 rows"` |
| `GRID_WORST` | How many of the worst cells to print. By default 10 |
| `GRID_ROWS` | The rows of a large batch, a multiple of 64 from 65,536. By default a million |
"""

import math
import os
import statistics
from time import perf_counter

import numpy as np
import pytest

from benchmarks import contenders, grid

WANTED = [text.strip() for text in os.environ.get("GRID_ONLY", "").split(",")]
LARGE = int(os.environ.get("GRID_ROWS", 1_000_000))
CELLS = [cell for cell in grid.cells(LARGE) if all(text in str(cell) for text in WANTED)]
BATCHES, LAPS, LAP_SECONDS = 16, 3, 0.008
LINE = "the line"

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast", "ignore:binning leaves")


def cut(flat, start, stop):
    return {name: values[start:stop] for name, values in flat.items()}


def whole(contender, batch):
    """The seconds from a new state to an answer, and the answer."""
    began = perf_counter()
    update, read = contender.start()
    update(batch)
    answer = read()
    return perf_counter() - began, answer


def check(cell, answers):
    """Sums in float32 round. AUCs differ by their bins, their ties, and by being the mean of the parts'."""
    tolerance = 0.01 if cell.task.leaf == "Scores" else 1e-5
    assert answers == pytest.approx(dict.fromkeys(answers, answers[LINE]), abs=tolerance)


def race_small(cell, field):
    """The seconds of a call, in runs over several batches."""
    flat = grid.columns(cell, BATCHES * cell.rows)
    pieces = [cut(flat, i * cell.rows, (i + 1) * cell.rows) for i in range(BATCHES)]
    batches = {name: list(map(contender.prepare, pieces)) for name, contender in field.items()}
    check(cell, {name: whole(contender, batches[name][0])[1] for name, contender in field.items()})

    acc = cell.accumulator()
    if cell.task.leaf == "Scores":  # A full sketch is the slowest to update.
        acc.update(**grid.arguments(cell, grid.columns(cell, 65_536)))
    updates = {name: contender.start()[0] for name, contender in field.items()}
    updates["fourfold"] = lambda batch: acc.update(**batch)

    def run(name, passes):
        update, stream = updates[name], batches[name] * passes
        began = perf_counter()
        for batch in stream:
            update(batch)
        if name == "fourfold":
            assert acc.count  # A read pays for whatever was put off.
        return (perf_counter() - began) / len(stream)

    run("fourfold", 1)
    passes = {name: math.ceil(LAP_SECONDS / BATCHES / run(name, 1)) for name in field}
    passes["fourfold"] = max(passes["fourfold"], 16)
    laps = [{name: run(name, passes[name]) for name in field} for _ in range(LAPS)]
    return {name: statistics.median(lap[name] for lap in laps) for name in field}


def race_large(cell, field):
    flat = grid.columns(cell, cell.rows)
    peers = field.keys() - {"fourfold", LINE}
    if len(peers) > 1:  # Those far behind on a sample would take seconds on the whole.
        sample = cut(flat, 0, cell.rows // 2048 * 64)
        trial = {name: field[name].prepare(sample) for name in peers}
        trial = {name: whole(field[name], batch)[0] for name, batch in trial.items()}
        slow = {name for name in peers if trial[name] > 2.5 * min(trial.values()) + 0.003}
        field = {name: contender for name, contender in field.items() if name not in slow}
    batches = {name: contender.prepare(flat) for name, contender in field.items() if name != LINE}
    batches[LINE] = batches["fourfold"]
    whole(field["fourfold"], batches["fourfold"])  # The first run loads the kernels.
    first = {name: whole(contender, batches[name]) for name, contender in field.items()}
    check(cell, {name: answer for name, (_, answer) in first.items()})

    times = {name: [seconds] for name, (seconds, _) in first.items()}
    rivals = peers & field.keys() or {LINE}
    fastest = min(times[name][0] for name in rivals)
    # Only a close race needs more laps.
    close = [name for name in rivals if times[name][0] < min(2 * fastest, 2 * times["fourfold"][0])]
    for _ in range(LAPS - 1):
        for name in ("fourfold", *close):
            times[name].append(whole(field[name], batches[name])[0])
    return {name: np.median(seconds) for name, seconds in times.items()}


@pytest.mark.parametrize("cell", CELLS, ids=str)
def test_cell(race, cell):
    field = {"fourfold": contenders.fourfold(cell), LINE: contenders.line(cell)} | contenders.libraries(cell)
    seconds = (race_small if cell.rows == 256 else race_large)(cell, field)
    ours, line = seconds.pop("fourfold"), seconds.pop(LINE)
    if seconds:
        fastest = min(seconds, key=seconds.get)
        race.record_cell(str(cell), ours, fastest, seconds[fastest], line, target=1)
    else:
        race.record_cell(str(cell), ours, LINE, line, line, target=0.5)
