"""`fourfold merge` and `fourfold report`: the commands that read saved states."""

import os
from typing import Annotated, Any

import typer

from fourfold import InputError, MergeError, load
from fourfold.cli.options import plain_errors
from fourfold.cli.output import HtmlOption, JsonOption, MetricOption, check_target, render, show


@plain_errors()
def merge(
    states: Annotated[list[str], typer.Argument(metavar="STATE...", help="Files from `eval --save`.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="STATE", help="Where to write the sum.")],
) -> None:
    """Add up saved states."""
    check_target(output, [])
    given = set()
    for path in states:
        status = os.stat(path)
        identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        if identity in given:
            raise InputError(f"{path}: the same file is given twice; its rows would count double")
        given.add(identity)
    total = _load(states[0])[0]
    for path in states[1:]:
        try:
            total += _load(path)[0]
        except MergeError as error:
            raise MergeError(f"{path} and {states[0]}: {error}") from None
    total.save(output)


@plain_errors()
def report(
    state: Annotated[str, typer.Argument(metavar="STATE", help="A saved state, or a monitor's database.")],
    metrics: MetricOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Show the metrics of a saved state."""
    check_target(html, [state])
    held, status = _load(state)
    show(render(held, metrics, as_json, html, status))


def _load(path: str) -> tuple[Any, dict[str, Any] | None]:
    """The accumulator in a file, and if that is a monitor's database, the monitor's status."""
    if os.path.isfile(path):  # A look at a pipe would use up its first bytes.
        with open(path, "rb") as file:
            start = file.read(16)
        if start == b"SQLite format 3\0":
            from fourfold.monitor.snapshots import snapshot

            return snapshot(path)
    return load(path), None
