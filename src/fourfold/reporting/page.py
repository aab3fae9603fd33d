"""The report as HTML, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from fourfold.reporting import content, curves, svg, wording
from fourfold.reporting.classifier import Classifier
from fourfold.reporting.content import Table
from fourfold.reporting.estimates import FEW_CELLS, Estimate
from fourfold.reporting.findings import Finding
from fourfold.reporting.view import View

_MOST_TILES, _SMALL_MATRIX, _MOST_CLASSES = 6, 5, 12
_OUTCOMES = {"TP": "true positives", "FP": "false positives", "FN": "false negatives", "TN": "true negatives"}
_DOCUMENT = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">{refresh}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>Classifier report</title><link rel="icon" href="data:,">
</head><body style="margin: 0; min-height: 100vh; display: grid; color-scheme: light dark">
{body}
</body></html>
"""


def document(body: str, refresh: int) -> str:
    reload = f'<meta http-equiv="refresh" content="{refresh:d}">' if refresh else ""
    return _DOCUMENT.format(refresh=reload, body=body)


def fragment(view: View, findings: list[Finding], status: str = "") -> str:
    """Its styles reach nothing outside it, so it can stand in a notebook."""
    whole = view.whole
    parts = [
        f"<header><h1>Classifier report</h1><p>{escape(' · '.join(content.facts(view)))}</p></header>",
        status,
        f'<p class="gist">{escape(content.gist(view))}</p>',
    ]
    if whole.count:
        parts += [*_body(view, findings), f"<footer>{content.caveat(view)} Made with fourfold.</footer>"]
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    return "\n".join(['<div class="fourfold">', f"<style>{style}</style>", *parts, "</div>"])


def status(counters: Mapping[str, object], alerts: Sequence[str] | None) -> str:
    """A live source's own state."""

    def safe(value: object) -> str:
        return escape(wording.printable(f"{value:,}" if type(value) is int else str(value)))

    html = ""
    if alerts is not None:
        shown = alerts[: content.MOST_ROWS]
        note = f"The first {len(shown)} of {len(alerts):,}." * (len(shown) < len(alerts))
        firing = "".join(f'<li class="alert"><b>{safe(alert)}</b></li>' for alert in shown)
        html += _row(_section("Alerts", note, _points(firing, "No alert is firing.")))
    if counters:
        figures = "".join(f"<div><dt>{safe(k)}</dt><dd>{safe(v)}</dd></div>" for k, v in counters.items())
        html += _row(_section("Stream", "", f'<dl class="counters">{figures}</dl>'))
    return html


def _points(items: str, if_none: str) -> str:
    items = items or f'<li class="calm"><b>{if_none}</b></li>'
    return f'<ul class="points">{items}</ul>'


def _body(view: View, findings: list[Finding]) -> list[str]:
    whole, metrics = view.whole, list(content.metrics(view).items())
    points = "".join(
        f"<li><b>{escape(found.headline)}</b> <span>{escape(found.detail)}</span></li>" for found in findings
    )
    found, matrix = _section("What stands out", "", _points(points, "Nothing stands out.")), _matrix(whole)
    # Averages over two classes say little, so they go to the foot of the page.
    averages = sum(name.endswith("_macro") for name, _ in metrics) if whole.binary and not view.names else 0
    top = min(_MOST_TILES, len(metrics) - averages)
    small = len(whole.labels) <= _SMALL_MATRIX
    return [
        _tiles(whole, metrics[:top]),
        _row(found, matrix) if small else _row(found) + _row(matrix, _table(content.confused(whole))),
        "" if view.slices is None else _row(_table(content.slices(view.slices))),
        "" if view.trend is None else _row(svg.draw(view.trend.chart(FEW_CELLS // 10))),
        _row(_table(content.classes(whole))),
        _row(*map(svg.draw, curves.charts(whole))),
        _tiles(whole, metrics[top:], "more"),
    ]


def _tiles(whole: Classifier, metrics: list[tuple[str, Estimate]], style: str = "") -> str:
    tiles = "".join(
        f"<div><dt>{wording.capital(wording.metric(name))}</dt><dd><b>{wording.number(value)}</b>"
        f"<small>{wording.span(interval) or '&nbsp;'}</small><p>{content.meaning(name, whole)}</p></dd></div>"
        for name, (value, interval) in metrics
    )
    return tiles and f'<dl class="tiles {style}">{tiles}</dl>'


def _row(*cards: str) -> str:
    return f'<div class="row">{"".join(cards)}</div>' if any(cards) else ""


def _section(title: str, note: str, body: str) -> str:
    return f'<section><h2>{title}</h2><p class="note">{escape(note)}</p>{body}</section>'


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    styles = []
    for title, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        ranged = any(isinstance(cell, Estimate) and cell.interval for cell in cells)
        styles.append("ranged" if ranged else "words" if title == "Predicted" else "")
    head = "".join(
        f'<th class="{style}">{title}</th>' for title, style in zip(table.header, styles, strict=True)
    )
    body = "".join(
        f'<tr class="{"marked" * (at in table.marked)}">'
        f'<th scope="row"><span class="name">{_cell(row[0])}</span></th>'
        + "".join(
            f'<td class="{style}">{_cell(cell)}</td>' for cell, style in zip(row[1:], styles[1:], strict=True)
        )
        + "</tr>"
        for at, row in enumerate(table.rows)
    )
    return _section(table.title, table.note, _grid("list", f"<tr>{head}</tr>", body))


def _grid(style: str, head: str, body: str) -> str:
    table = f'<table class="{style}"><thead>{head}</thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def _cell(cell: str | Estimate) -> str:
    if isinstance(cell, str):
        return escape(cell)
    if cell.interval is None:
        return wording.number(cell.value)
    low, high = cell.interval
    bar = f'<i style="left:{low:.1%};width:{high - low:.1%}"></i><b style="left:{cell.value:.1%}"></b>'
    drawn = f'<span class="range">{bar}</span>' if low >= 0 and high <= 1 else " "
    ends = f"{wording.number(low)}–{wording.number(high)}"
    return f'<span class="value">{wording.number(cell.value)}</span>{drawn} <small>{ends}</small>'


def _matrix(whole: Classifier) -> str:
    if whole.cells is None or not whole.classes:
        return ""
    shown = whole.excerpt(_MOST_CLASSES)
    names = [escape(whole.names[position]) for position in shown]
    cells = dict(zip(shown, whole.matrix(shown).tolist(), strict=True))
    width = f"width:{0.8 / len(shown):.1%}"
    upright = len(shown) > 2 and max(map(len, names)) * len(shown) > 40
    head = "".join(
        f'<th class="label{" long" * upright}" style="{width}"><span>{name}</span></th>' for name in names
    )
    side = f'<th class="truth" rowspan="{len(shown)}"><span>True</span></th>'
    body = "".join(
        f'<tr>{side * (true == shown[0])}<th class="label" scope="row"><span class="name">{name}</span></th>'
        f"{''.join(_matrix_cell(whole, true, *cell) for cell in zip(shown, cells[true], strict=True))}</tr>"
        for true, name in zip(shown, names, strict=True)
    )
    note = "Blue is right and orange is wrong; deeper means more of the true class."
    if len(shown) < len(whole.labels):
        note = f"The {len(shown)} most confused of {len(whole.labels):,} classes. {note}"
    above = f'<tr><th colspan="2" rowspan="2"></th><th colspan="{len(shown)}">Predicted</th></tr>'
    size = "two" if whole.binary else "many" if len(shown) > _SMALL_MATRIX else ""
    return _section("Confusion matrix", note, _grid(f"matrix {size}", f"{above}<tr>{head}</tr>", body))


def _matrix_cell(whole: Classifier, true: int, predicted: int, count: float) -> str:
    share, text = count / whole.support.item(true) if count else 0, wording.amount(count)
    of_class = f"{wording.percent(share)} of {escape(whole.names[true])}" if whole.support[true] else ""
    if whole.binary:
        name = whole.cell_name(true, predicted)
        text = f"<small>{name}: {_OUTCOMES[name]}</small><b>{text}</b><small>{of_class}</small>"
    style = "right" * (true == predicted) + " zero" * (not count and not whole.binary)
    # The root makes the small shares, which most errors are, visible.
    return f'<td class="{style}" style="--by:{0.5 * share**0.5:.0%}" title="{of_class}">{text}</td>'
