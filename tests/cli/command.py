"""Runs the command in this process, which is quick, or as a user does."""

import json
import subprocess
import sys

from typer.testing import CliRunner

from fourfold.cli.app import app

COMMAND = [sys.executable, "-m", "fourfold"]


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def run_process(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )


def parse(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def answer(*arguments, **options):
    result = run(*arguments, "--json", **options)
    assert (result.exit_code, result.stderr) == (0, "")
    return parse(result.stdout)


def refusal(*arguments):
    """The one line that a refused command prints."""
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    return line
