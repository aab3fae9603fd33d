import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "monitoring"


@pytest.mark.slow
def test_the_service_resumes_and_finds_the_failing_country(tmp_path):
    command = [sys.executable, EXAMPLES / "service.py"]
    first, second = (subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300) for _ in range(2))
    assert "read 28,800 of 57,600" in first and "firing" not in first
    assert "read 57,600 of 57,600" in second and "firing: recall < 0.9 over 1h in {'country': 'FR'}" in second
    assert "'DE'}" not in second
