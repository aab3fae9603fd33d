"""Finds and runs the Python examples in the manual."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def pages(integrations):
    marked = [(page, page.read_text("utf-8").startswith("<!-- needs: integrations -->")) for page in PAGES]
    return [page for page, needs in marked if needs == integrations and examples(page)]


def run(page, folder):
    """Run a page's examples as one script."""
    script = folder / "page.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
