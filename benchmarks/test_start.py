"""The time from a new process to a first result, against the time that `import torchmetrics` takes.

Both import optional libraries where they find them, so each runs with only what it requires.
"""

import compileall
import itertools
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import fourfold

FIRST_RESULT = "import fourfold as ff; assert ff.Confusion().update([0, 1, 1], [0, 1, 0]).recall() == 0.5"


def link(name, folder):
    """Link an installed distribution, and all that it requires, into a folder."""
    found = distribution(name)
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(found.locate_file(top))
    for requirement in map(Requirement, found.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            link(requirement.name, folder)


@pytest.mark.parametrize("cached", [True, False])
def test_first_result(race, tmp_path_factory, cached):
    ours, theirs, caches = map(tmp_path_factory.mktemp, ["ours", "theirs", "caches"])
    shutil.copytree(Path(fourfold.__file__).parent, ours / "fourfold")
    compileall.compile_dir(ours, quiet=1)  # As pip does when it installs a package.
    link("numba", ours)
    link("torchmetrics", theirs)
    numbers = itertools.repeat(0) if cached else itertools.count()

    def run(code, libraries):
        variables = {"PYTHONPATH": str(libraries), "NUMBA_CACHE_DIR": str(caches / str(next(numbers)))}
        subprocess.run([sys.executable, "-S", "-c", code], env=os.environ | variables, check=True)

    run(FIRST_RESULT, ours)
    run("import torchmetrics", theirs)
    race(
        "New process to first result, kernels " + ("cached" if cached else "not yet cached"),
        lambda: run(FIRST_RESULT, ours),
        {"`import torchmetrics`": lambda: run("import torchmetrics", theirs)},
        target=3 if cached else 0.5,
        rounds=3,
    )
