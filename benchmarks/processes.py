"""The time and peak memory of a Python process."""

import compileall
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import fourfold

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


def compile_fourfold():
    """As pip does when it installs a package, and did for the peers. A checkout may have no bytecode."""
    compileall.compile_dir(Path(fourfold.__file__).parent, quiet=1)
