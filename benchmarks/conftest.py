"""Times fourfold against its peers in one run, and prints the ratios. No test fails on a time."""

import compileall
import os
import platform
import statistics
from functools import partial
from importlib.metadata import distributions

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

import fourfold

PEERS = {
    "numpy",
    "numba",
    "torch",
    "torchmetrics",
    "torcheval",
    "rapidstats",
    "river",
    "scikit-learn",
    "seqeval",
    "polars",
    "pandas",
    "pyarrow",
    "duckdb",
}
results = []
grid = []
STEADY_CALLS = 200


class Race:
    def __init__(self, request):
        self.request = request

    def __call__(self, work, ours, peers, *, target, rounds=None, per=1):
        """Time callables, and record the fastest peer's median over ours.

        `ours` is a callable, or a dict of variants. All are timed in turn, several times over, so that
        a slow spell of the machine falls on every side. `rounds` fixes the number of calls, for slow work.
        `per` is the number of operations in a call.
        """
        variants = ours if isinstance(ours, dict) else {"": ours}
        samples = {}
        for lap in range(2 if rounds else 9):
            for name, function in [*((f"fourfold {v}", f) for v, f in variants.items()), *peers.items()]:
                samples.setdefault(name, []).extend(self._time(f"{work}: {name} ({lap})", function, rounds))
            medians = {name: statistics.median(times) / per for name, times in samples.items()}
            fastest = min(peers, key=medians.get)
            if lap:  # Those far behind need no more of the machine's time.
                peers = {name: peer for name, peer in peers.items() if medians[name] < 3 * medians[fastest]}
        for variant in variants:
            name = f"{work}, {variant}" if variant else work
            self.record(name, medians[f"fourfold {variant}"], fastest, medians[fastest], target=target)

    def steady(self, work, acc, update, peers, *, target):
        """Race runs of small updates. Ours ends with a read, so that it pays for whatever it put off."""

        def run(call):
            for _ in range(STEADY_CALLS):
                call()

        runs = {name: partial(run, peer) for name, peer in peers.items()}
        self(work, lambda: (run(update), acc.count), runs, target=target, per=STEADY_CALLS)

    def record_cell(self, cell, ours, peer_name, peer, line, *, target):
        """Record a cell of the grid, in seconds. Only the worst are printed."""
        figures = _show(ours, "s"), f"{peer_name}, {_show(peer, 's')}", f"{line / ours:.3g}×"
        grid.append((cell, *figures, peer / ours, target))

    def record(self, work, ours, peer_name, peer, *, target, unit="s"):
        """Record a pair measured some other way, in seconds or "MB". The ratio is `peer / ours`."""
        results.append((work, _show(ours, unit), f"{peer_name}, {_show(peer, unit)}", peer / ours, target))

    def _time(self, name, function, rounds):
        # The `benchmark` fixture times one function a test, so make one for each contender.
        session = self.request.config._benchmarksession
        fixture = BenchmarkFixture(
            self.request.node,
            add_stats=session.benchmarks.append,
            logger=session.logger,
            warner=self.request.node.warn,
            disabled=False,
            **session.options | {"max_time": 0.08, "min_time": 2e-4, "min_rounds": 1},
        )
        fixture.name = fixture.fullname = name
        if rounds is None:
            fixture(function)  # It calls the function to calibrate before it times it.
        else:
            fixture.pedantic(function, rounds=rounds)
        session.benchmarks.clear()  # The table below replaces the plugin's own.
        return fixture.stats.stats.data


def pytest_sessionstart():
    """New processes find bytecode, as they do for the peers, since pip compiles what it installs."""
    compileall.compile_dir(os.path.dirname(fourfold.__file__), quiet=1)


@pytest.fixture
def race(request):
    return Race(request)


def _show(value, unit):
    if unit == "s":
        scale, unit = next((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if value >= s)
        value /= scale or 1e-9
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in PEERS})
    write(f"\nPython {platform.python_version()}, {os.cpu_count()} cores; {', '.join(versions)}\n")
    if results:
        _write_table(write, ["Work", "fourfold", "Fastest peer"], results)
    if grid:
        worst = sorted(grid, key=lambda row: row[-2] / row[-1])[: int(os.environ.get("GRID_WORST", 10))]
        missed = sum(ratio < target for *_, ratio, target in grid)
        write(f"\nThe grid has {len(grid)} cells, of which {missed} miss. The worst:\n")
        _write_table(write, ["Cell", "fourfold", "Against", "Ratio to the line"], worst)


def _write_table(write, headings, rows):
    write(f"| {' | '.join(headings)} | Ratio | Target |\n{'|---' * (len(headings) + 2)}|")
    for *texts, ratio, target in rows:
        verdict = "" if ratio >= target else ", missed"
        write(f"| {' | '.join(texts)} | {ratio:.3g}× | {target:.3g}×{verdict} |")
