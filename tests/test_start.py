"""A new process loads only what it uses, and nothing else shows it."""

import pickle
import subprocess
import sys

import pytest

import fourfold as ff


def run(program, given=b""):
    return subprocess.run(
        [sys.executable, "-c", program], input=given, capture_output=True, check=True
    ).stdout


def test_importing_leaves_out_what_few_programs_use():
    loaded = run("import sys, fourfold; print(*sys.modules)").decode().split()
    assert "fourfold.accumulators.confusion" in loaded
    unused = [f"fourfold.accumulators.{name}" for name in ("sampling", "scores", "spans", "wrappers")]
    assert not {*unused, "statistics", "difflib", "decimal", "uuid"} & {*loaded}


def test_every_name_is_listed_and_loads_in_any_thread():
    program = """
from concurrent.futures import ThreadPoolExecutor
import fourfold as ff

assert set(ff.__all__) <= set(dir(ff)) and not hasattr(ff, "Nothing")
with ThreadPoolExecutor(len(ff.__all__)) as pool:
    print(*pool.map(lambda name: getattr(ff, name).__name__, ff.__all__))
"""
    assert run(program).decode().split() == ff.__all__


@pytest.mark.parametrize(
    "state",
    [
        ff.Windowed(ff.Sliced(ff.Scores()), every="1h", keep="1d"),
        ff.Grouped(ff.MultiLabel(["a", "b"])),
        ff.Spans(),
    ],
    ids=lambda state: type(state).__name__,
)
def test_a_state_loads_before_its_class_is_named(state):
    program = "import pickle, sys; sys.stdout.buffer.write(pickle.load(sys.stdin.buffer).to_bytes())"
    assert ff.from_bytes(run(program, pickle.dumps(state))) == state
