import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.laws")

# Processes that the tests start must find this checkout, whether or not it is installed.
ROOT = Path(__file__).parents[1]
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "src"), str(ROOT), os.environ.get("PYTHONPATH")])
)
