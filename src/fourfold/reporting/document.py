"""What `fourfold.report` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from fourfold.accumulators.interface import Accumulator
from fourfold.reporting import data, page, text
from fourfold.reporting.findings import Finding, findings
from fourfold.reporting.view import View
from fourfold.state.files import PathLike, write_atomically


class Report:
    """One moment of an accumulator. Its `str` is plain text, and notebooks show it as HTML."""

    def __init__(self, acc: Accumulator, names: Sequence[str]) -> None:
        self._view = View(acc, names)

    def __repr__(self) -> str:
        return text.render(self._view, self._findings)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON, with None for what is undefined. docs/reports.md lists the keys."""
        return data.render(self._view, self._findings)

    def save(self, path: PathLike) -> None:
        """Write one web page that needs no network. A crash leaves the old file or the new one."""
        write_atomically(path, self._page().encode())

    def _repr_html_(self) -> str:
        return page.fragment(self._view, self._findings)

    def _page(
        self,
        *,
        refresh: int = 0,
        counters: Mapping[str, object] | None = None,
        alerts: Sequence[str] | None = None,
    ) -> str:
        """The page. A server has it reload every `refresh` seconds, and adds its counters and alerts."""
        status = page.status(counters or {}, alerts)
        return page.document(page.fragment(self._view, self._findings, status), refresh)

    @cached_property
    def _findings(self) -> list[Finding]:
        return findings(self._view)
