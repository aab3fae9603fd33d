"""Published predictions with known answers. They are other people's work and are not in this repository."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("FOURFOLD_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def real(name):
    """The path of a data file. Without it the test skips, or fails when CI is set."""
    path = FOLDER / name
    if not path.exists():
        reason = f"{name} is absent: set FOURFOLD_TEST_DATA to the folder of published predictions"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return path
