"""A monitor's settings, checked before any database is touched, and compared with those in one."""

from collections.abc import Iterable
from typing import Any

from fourfold import Sliced, Windowed
from fourfold._errors import InputError, show
from fourfold._types import Label
from fourfold.accumulators.interface import Accumulator, description, spec
from fourfold.inputs.times import read_span
from fourfold.monitor.alerts.rules import read_rules
from fourfold.monitor.events.outcomes import Outcomes
from fourfold.monitor.events.parsing import Bad
from fourfold.monitor.events.reader import EventReader, Fields
from fourfold.monitor.ledger import Ledger


class Settings:
    def __init__(
        self,
        template: Accumulator,
        fields: Fields,
        *,
        every: Any,
        keep: Any,
        settle: Any,
        default_label: Any,
        alerts: Iterable[str],
        max_slices: int,
    ) -> None:
        self.fields, self.reader = fields, EventReader(fields, template)
        read_span(every, "every")  # Unlike Windowed, a monitor takes no steps.
        self.max_slices = spec(Sliced(template, max_slices=max_slices)).max_slices or 0
        held: Any = Sliced(template, max_slices=self.max_slices + 1) if fields.by else template
        self.windows: Windowed[Any] = Windowed(held, every=every, keep=keep)
        """It stays empty."""
        about = spec(self.windows)
        assert about.clock is not None
        self.clock, self.outcomes = about.clock, Outcomes(about)
        self.rules, self.silence = read_rules(alerts, about, self.clock, fields.weight is not None)
        if fields.id is None and not (settle is None and default_label is None):
            raise InputError(
                "settle and a default label are for labels that come late. Name the id field too"
            )
        if settle is None and default_label is not None:
            settle = keep
        self.settle = None if settle is None else self.clock.buckets_in(settle, "settle")
        """In buckets."""
        try:
            self.default_label: Label | None = self.reader.labels.truth(default_label)
        except Bad as problem:
            raise InputError(f"the default label is {show(default_label)}, {problem.detail}") from None
        if default_label is not None and self.default_label is None:
            raise InputError("the default label is empty. Name a class")

    @property
    def counts_early(self) -> bool:
        """Whether a bucket is counted while more labels for it may come."""
        return self.fields.id is not None and self.settle is None

    def new_ledger(self) -> Ledger:
        return Ledger(self.clock.keep, self.fields.weight is not None)

    def dump(self) -> dict[str, Any]:
        """Those that the windows do not hold."""
        settle = self.settle and self.clock.spell(self.settle * self.clock.every)
        return self.fields._asdict() | {"settle": settle, "default_label": self.default_label}

    def require_same(self, dumped: dict[str, Any], windows: Windowed[Any], path: object) -> None:
        """Only `keep` may differ, and only by growing."""
        theirs = dumped | description(windows)["settings"]
        ours = self.dump() | description(self.windows)["settings"]
        if read_span(ours["keep"], "keep") > read_span(theirs["keep"], "keep"):
            del ours["keep"]
        while (name := next((name for name in ours if theirs.get(name) != ours[name]), None)) == "template":
            theirs, ours = (
                {"the accumulator": side[name]["type"]} | side[name]["settings"] for side in (theirs, ours)
            )
        if name is not None:
            spare = name == "max_slices"  # The slice of the overflow.
            there, here = (side[name] - 1 if spare else side.get(name) for side in (theirs, ours))
            raise InputError(
                f"{path} was made with other settings: {name} is {show(there)} there and "
                f"{show(here)} here. Use the same{' or more' * (name == 'keep')}, or another database"
            )
