"""The time and peak memory of a Python process."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a small process stands between it and this one.
LAUNCHER = """
import resource, subprocess, sys, time

start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print()
print(time.perf_counter() - start, peak / 1e6, end="")
"""


class Run(NamedTuple):
    output: str
    seconds: float
    megabytes: float


def measure(*arguments):
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, sys.executable, *arguments], text=True)
    output, _, figures = printed.rpartition("\n")
    return Run(output, *map(float, figures.split()))
