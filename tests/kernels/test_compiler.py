"""Kernels compile and run whatever state numba's cache is in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fourfold as ff

SCRIPT = """
import fourfold as ff
from fourfold.kernels.counting import count_labels
cm = ff.Confusion().update([0, 1, 1], [0, 1, 0])
cached = any(kernel.stats.cache_hits for kernel in count_labels.values())
print(cm.matrix().tolist(), "cached" if cached else "compiled")
"""


@pytest.fixture
def install(tmp_path):
    shutil.copytree(
        Path(ff.__file__).parent, tmp_path / "fourfold", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


def start(install, script=SCRIPT, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    environment |= {"PYTHONPATH": str(install), **variables}
    command = [sys.executable, "-W", "error", "-c", script]
    return subprocess.Popen(command, env=environment, cwd=install, stdout=subprocess.PIPE, text=True)


def how(process):
    counts, _, source = process.communicate(timeout=300)[0].strip().rpartition(" ")
    assert (process.returncode, counts) == (0, "[[1, 0], [1, 1]]")
    return source


@pytest.mark.slow
def test_nowhere_to_write(install):
    # Root ignores permissions, but nobody can make a folder where a file stands.
    for folder in [path.parent for path in install.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (install / "home").touch()
    assert [how(start(install, HOME=str(install / "home"))) for _ in range(2)] == ["compiled"] * 2


@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt(install):
    assert how(start(install)) == "compiled"
    for pattern, damage in [
        ("*.nbi", lambda data: b""),
        ("*.nbc", lambda data: data[: len(data) // 2]),
        ("*.nbc", lambda data: data[:300] + bytes(600) + data[900:]),
    ]:
        for path in install.rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        assert how(start(install)) == "compiled"
    assert how(start(install)) == "cached"


@pytest.mark.slow
def test_eight_cold_processes_at_once(install):
    assert "compiled" in [how(process) for process in [start(install) for _ in range(8)]]
    how(start(install))
    assert how(start(install)) == "cached"


def test_importing_loads_numpy_alone(install):
    script = """
import sys
before = set(sys.modules)
import fourfold as ff
ff.from_bytes(ff.Confusion.from_matrix([[1, 2], [3, 4]]).to_bytes()).compute()
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(name for name in loaded - sys.stdlib_module_names if not name.startswith("_")))
"""
    assert start(install, script).communicate()[0].split() == ["fourfold", "numpy"]
