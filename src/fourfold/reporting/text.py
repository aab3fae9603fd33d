"""The report as plain text."""

import textwrap
import unicodedata

from fourfold.reporting import content, wording
from fourfold.reporting.classifier import Classifier
from fourfold.reporting.content import Table
from fourfold.reporting.estimates import Estimate
from fourfold.reporting.findings import Finding
from fourfold.reporting.view import View

_WIDTH = 88
_MOST_CLASSES = 10


def render(view: View, findings: list[Finding]) -> str:
    whole = view.whole
    blocks = [_wrap(", ".join(content.facts(view))), _wrap(content.gist(view))]
    if findings:
        blocks.append("\n".join(["What stands out", *(_wrap(str(found), "  - ") for found in findings)]))
    tables = [Table("Metrics", "", [], list(content.metrics(view).items()))]
    if whole.classes and whole.cells is not None:
        tables.append(_matrix(whole) if len(whole.labels) <= _MOST_CLASSES else content.confused(whole))
    tables.append(content.classes(whole))
    if view.slices is not None:
        tables.append(content.slices(view.slices))
    if (periods := view.periods(12)) is not None:
        tables.append(content.periods(periods))
    blocks += [_table(table) for table in tables if table.rows]
    return "\n\n".join([*blocks, _wrap(content.caveat(view))] if whole.count else blocks)


def _wrap(text: str, lead: str = "") -> str:
    indents = {"initial_indent": lead, "subsequent_indent": " " * len(lead)}
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _matrix(whole: Classifier) -> Table:
    names, cells = list(whole.names), whole.matrix(range(len(whole.labels)))
    rows = [
        [name]
        + [
            wording.amount(count) + f" {whole.cell_name(true, predicted)}" * whole.binary
            for predicted, count in enumerate(cells[true].tolist())
        ]
        for true, name in enumerate(names)
    ]
    if sum(len(name) + 2 for name in names) + max(map(len, names)) > _WIDTH:  # Number the columns instead.
        for at, row in enumerate(rows):
            row[0], names[at] = f"({at + 1}) {row[0]}", f"({at + 1})"
    return Table("Confusion matrix", "", ["True \\ Predicted", *names], rows)


def _table(table: Table) -> str:
    columns = []
    for at, cells in enumerate(zip(*table.rows, strict=True)):
        texts = [cell if isinstance(cell, str) else wording.number(cell.value) for cell in cells]
        columns.append(_aligned(table.header[at : at + 1] + texts, left=not at))
        spans = [cell.interval if isinstance(cell, Estimate) else None for cell in cells]
        if any(spans):
            texts = [f"({wording.span(span)})" if span else "" for span in spans]
            columns.append(_aligned([""] * bool(table.header) + texts, left=True))
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([_wrap(f"{table.title}. {table.note}" if table.note else table.title), *lines])


def _aligned(texts: list[str], left: bool) -> list[str]:
    widths = [_width(text) for text in texts]
    gaps = [" " * (max(widths) - width) for width in widths]
    return [text + gap if left else gap + text for text, gap in zip(texts, gaps, strict=True)]


def _width(text: str) -> int:
    """Columns in a terminal."""
    return sum((not unicodedata.combining(c)) + (unicodedata.east_asian_width(c) in "WF") for c in text)
