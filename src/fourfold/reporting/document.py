"""First form of the report."""

import html
import math
from typing import Any

from fourfold.accumulators.base import Accumulator
from fourfold.reporting.wording import number, printable
from fourfold.state.files import PathLike, write_atomically


class Report:
    def __init__(self, acc: Accumulator, names: tuple[str, ...]) -> None:
        acc = acc.copy()
        self._count, self._skipped, self._metrics = acc.count, acc.skipped, acc.compute(*names)

    def __repr__(self) -> str:
        lines = [f"{name:20} {number(value)}" for name, value in self._metrics.items()]
        return "\n".join([f"{self._count:,} rows", *lines])

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: value if math.isfinite(value) else None for name, value in self._metrics.items()}
        return {"count": self._count, "skipped": self._skipped, "metrics": metrics}

    def save(self, path: PathLike) -> None:
        write_atomically(path, self._page().encode())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _page(
        self, *, refresh: int = 0, counters: dict[str, Any] | None = None, alerts: list[str] | None = None
    ) -> str:
        lines = [*(alerts or []), *(f"{name}: {value}" for name, value in (counters or {}).items())]
        meta = f'<meta http-equiv="refresh" content="{refresh}">' if refresh else ""
        live = "".join(f"<p>{html.escape(printable(line))}</p>" for line in lines)
        return f'<!doctype html><meta charset="utf-8">{meta}{live}{self._repr_html_()}'
