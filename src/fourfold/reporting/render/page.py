"""The report as HTML, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from fourfold.reporting import wording
from fourfold.reporting.content import MOST_ROWS, SMALL_MATRIX, Block, Content, Matrix, Table, Tile
from fourfold.reporting.estimates import Change, Estimate
from fourfold.reporting.render import svg

_OUTCOMES = {"TP": "true positives", "FP": "false positives", "FN": "false negatives", "TN": "true negatives"}
_DOCUMENT = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">{refresh}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title><link rel="icon" href="data:,">
</head><body style="margin: 0; min-height: 100vh; display: grid; color-scheme: light dark">
{body}
</body></html>
"""


def document(body: str, refresh: int, title: str) -> str:
    reload = f'<meta http-equiv="refresh" content="{refresh:d}">' if refresh else ""
    return _DOCUMENT.format(refresh=reload, body=body, title=escape(title))


def fragment(content: Content, status: str = "") -> str:
    """Its styles reach nothing outside it, so it can stand in a notebook."""
    parts = [
        f"<header><h1>{escape(content.title)}</h1><p>{escape(' · '.join(content.facts))}</p></header>",
        *map(_warning, content.doubts),
        status,
        content.gist and f'<p class="gist">{escape(content.gist)}</p>',
    ]
    if not content.empty:
        footer = f"{content.caveat} Made with fourfold.".lstrip()
        parts += [*_body(content), f"<footer>{escape(footer)}</footer>"]
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    return "\n".join(['<div class="fourfold">', f"<style>{style}</style>", *parts, "</div>"])


def status(counters: Mapping[str, object], alerts: Sequence[str] | None) -> str:
    """A live source's own state."""

    def safe(value: object) -> str:
        return escape(wording.printable(f"{value:,}" if type(value) is int else str(value)))

    html = ""
    if alerts is not None:
        shown = alerts[:MOST_ROWS]
        note = f"The first {len(shown)} of {len(alerts):,}." * (len(shown) < len(alerts))
        firing = "".join(f'<li class="alert"><b>{safe(alert)}</b></li>' for alert in shown)
        html += _row(_card("Alerts", note, _points(firing, "No alert is firing.")))
    if counters:
        figures = "".join(f"<div><dt>{safe(k)}</dt><dd>{safe(v)}</dd></div>" for k, v in counters.items())
        html += _row(_card("Stream", "", f'<dl class="counters">{figures}</dl>'))
    return html


def _warning(text: str) -> str:
    item = f'<li class="alert"><b>{escape(wording.printable(text))}</b></li>'
    return text and _row(f"<section>{_points(item, '')}</section>")


def _points(items: str, if_none: str) -> str:
    items = items or f'<li class="calm"><b>{if_none}</b></li>'
    return f'<ul class="points">{items}</ul>'


def _body(content: Content) -> list[str]:
    points = "".join(
        f"<li><b>{escape(one.headline)}</b> <span>{escape(one.detail)}</span></li>"
        for one in content.findings or ()
    )
    found = _card("What stands out", "", _points(points, "Nothing stands out."))
    rows = [[found] * (content.findings is not None)]
    for blocks in content.sections:
        if not any(isinstance(block, Matrix) and block.classes <= SMALL_MATRIX for block in blocks):
            rows.append([])
        rows[-1] += map(_block, blocks)
    return [
        _warning(content.bias),
        _tiles([tile for tile in content.tiles if tile.leads]),
        *(_row(*cards) for cards in rows),
        _tiles([tile for tile in content.tiles if not tile.leads], "more"),
    ]


def _block(block: Block) -> str:
    if isinstance(block, Matrix):
        return _matrix(block)
    return _table(block) if isinstance(block, Table) else svg.draw(block)


def _tiles(shown: list[Tile], style: str = "") -> str:
    tiles = ""
    for name, estimate, meaning, _ in shown:
        spell = wording.signed if isinstance(estimate, Change) else wording.number
        tiles += (
            f"<div><dt>{escape(wording.heading(name))}</dt><dd><b>{spell(estimate.value)}</b><small>"
            f"{wording.span(estimate.interval, spell) or '&nbsp;'}</small><p>{escape(meaning)}</p></dd></div>"
        )
    return tiles and f'<dl class="tiles {style}">{tiles}</dl>'


def _row(*cards: str) -> str:
    return f'<div class="row">{"".join(cards)}</div>' if any(cards) else ""


def _card(title: str, note: str, body: str) -> str:
    return f'<section><h2>{escape(title)}</h2><p class="note">{escape(note)}</p>{body}</section>'


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    styles = []
    changes = [cell.interval for row in table.rows for cell in row if isinstance(cell, Change)]
    reach = max((abs(end) for ends in changes for end in ends or ()), default=1)
    for title, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        ranged = any(isinstance(cell, Estimate) and cell.interval for cell in cells)
        styles.append("ranged" if ranged else "words" if title == "Predicted" else "")
    head = "".join(
        f'<th class="{style}">{escape(title)}</th>' for title, style in zip(table.header, styles, strict=True)
    )
    body = "".join(
        f'<tr class="{"marked" * (at in table.marked)}">'
        f'<th scope="row"><span class="name">{_cell(row[0])}</span></th>'
        + "".join(
            f'<td class="{style}">{_cell(cell, reach)}</td>'
            for cell, style in zip(row[1:], styles[1:], strict=True)
        )
        + "</tr>"
        for at, row in enumerate(table.rows)
    )
    return _card(table.title, table.note, _grid("list", f"<tr>{head}</tr>", body))


def _grid(style: str, head: str, body: str) -> str:
    table = f'<table class="{style}"><thead>{head}</thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'


def _change(change: Change, reach: float) -> str:
    """Against a line at 0, on a scale from -`reach` to `reach`."""
    text = f'<span class="value change">{wording.signed(change.value)}</span>'
    if change.interval is None:
        return text
    low, high, value = (0.5 + at / reach / 2 for at in (*change.interval, change.value))
    bar = f'<u></u><i style="left:{low:.1%};width:{high - low:.1%}"></i><b style="left:{value:.1%}"></b>'
    ends = wording.span(change.interval, wording.signed)
    return f'{text}<span class="range">{bar}</span> <small>{ends}</small>'


def _cell(cell: str | Estimate, reach: float = 1) -> str:
    if isinstance(cell, str):
        return escape(cell)
    if isinstance(cell, Change):
        return _change(cell, reach)
    if cell.interval is None:
        return wording.number(cell.value)
    low, high = cell.interval
    bar = f'<i style="left:{low:.1%};width:{high - low:.1%}"></i><b style="left:{cell.value:.1%}"></b>'
    drawn = f'<span class="range">{bar}</span>' if low >= 0 and high <= 1 else " "
    ends = f"{wording.number(low)}–{wording.number(high)}"
    return f'<span class="value">{wording.number(cell.value)}</span>{drawn} <small>{ends}</small>'


def _matrix(matrix: Matrix) -> str:
    names, size = list(map(escape, matrix.names)), len(matrix.names)
    width = f"width:{0.8 / size:.1%}"
    upright = size > 2 and max(map(len, names)) * size > 40
    head = "".join(
        f'<th class="label{" long" * upright}" style="{width}"><span>{name}</span></th>' for name in names
    )
    side = f'<th class="truth" rowspan="{size}"><span>True</span></th>'
    body = "".join(
        f'<tr>{side * (not true)}<th class="label" scope="row"><span class="name">{name}</span></th>'
        f"{''.join(_matrix_cell(matrix, true, predicted) for predicted in range(size))}</tr>"
        for true, name in enumerate(names)
    )
    note = "Blue is right and orange is wrong; deeper means more of the true class."
    if size < matrix.classes:
        note = f"The {size} most confused of {matrix.classes:,} classes. {note}"
    above = f'<tr><th colspan="2" rowspan="2"></th><th colspan="{size}">Predicted</th></tr>'
    style = "two" if matrix.outcomes else "many" if size > SMALL_MATRIX else ""
    return _card("Confusion matrix", note, _grid(f"matrix {style}", f"{above}<tr>{head}</tr>", body))


def _matrix_cell(matrix: Matrix, true: int, predicted: int) -> str:
    count, support = matrix.cells[true][predicted], matrix.support[true]
    share, text = count / support if count else 0, wording.amount(count)
    of_class = f"{wording.percent(share)} of {escape(matrix.names[true])}" if support else ""
    if matrix.outcomes:
        name = matrix.outcomes[true][predicted]
        text = f"<small>{name}: {_OUTCOMES[name]}</small><b>{text}</b><small>{of_class}</small>"
    style = "right" * (true == predicted) + " zero" * (not count and not matrix.outcomes)
    # The root makes the small shares, which most errors are, visible.
    return f'<td class="{style}" style="--by:{0.5 * share**0.5:.0%}" title="{of_class}">{text}</td>'
