"""Times fourfold against its peers in one run, and prints the ratios. No test fails on a time."""

import os
import platform
import statistics
from importlib.metadata import distributions

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

PEERS = {
    "numpy",
    "numba",
    "torch",
    "torchmetrics",
    "torcheval",
    "rapidstats",
    "river",
    "scikit-learn",
    "polars",
    "pandas",
    "pyarrow",
}
results = []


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
    write("| Work | fourfold | Fastest peer | Ratio | Target |\n|---|---|---|---|---|")
    for work, ours, peer, ratio, target in results:
        verdict = "" if ratio >= target else ", missed"
        write(f"| {work} | {ours} | {peer} | {ratio:.3g}× | {target:.3g}×{verdict} |")
