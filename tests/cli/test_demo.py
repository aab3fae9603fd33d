import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from fourfold.cli.demo import SHARDS, simulate


@pytest.mark.slow
def test_the_demo(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "fourfold", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "simulated" in result.stdout.splitlines()[0]
    shards = [simulate(shard) for shard in range(SHARDS)]
    truth, score = (np.concatenate([shard[name] for shard in shards]) for name in ("label", "score"))
    page = (tmp_path / "fourfold-demo.html").read_text("utf-8")
    for cell in confusion_matrix(truth == "fraud", score >= 0.5).ravel():
        assert f"{cell:,}" in result.stdout and f"{cell:,}" in page
    assert re.findall(r"(\d\d):00 UTC  alert (\w+) for (\w+)", result.stdout) == [("16", "firing", "BR")]
    told = " ".join(result.stdout.split())
    assert "The candidate is better on recall" in told and "clearly worse in slice JP." in told
