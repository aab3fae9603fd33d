"""An accumulator as a `torchmetrics.Metric`, the only stateful thing that Lightning's `self.log` accepts."""

import math
from typing import Any

from fourfold import Accumulator, from_bytes
from fourfold._errors import needs_extra
from fourfold.integrations._templates import start_from
from fourfold.metrics.names import is_for_every_class, parse

with needs_extra("lightning"):
    import torch
    import torchmetrics

from fourfold.integrations.torch import _as_bytes, _as_tensor, all_merge

__all__ = ["Metric"]


class Metric(torchmetrics.Metric):
    """Metrics by name, from one accumulator like `template`. Predictions come first, as in torchmetrics.

    Calling it counts a batch and returns that batch's value; `update` only counts. `compute` merges the
    ranks. One name gives a tensor, which `self.log` takes, and any other number a dict of tensors. An
    undefined value is 0, because NaN stops `EarlyStopping`. `accumulator` holds this rank's counts.

    >>> import fourfold as ff
    >>> accuracy = Metric(ff.Confusion(), "accuracy")
    >>> accuracy(torch.tensor([[0.2, 0.8], [0.9, 0.1]]), torch.tensor([1, 1])).item()
    0.5
    """

    is_differentiable = False
    # torchmetrics' Running copies only what `add_state` holds, and would read 0. This makes it refuse.
    full_state_update = True

    def __init__(
        self, template: Accumulator, *names: str, process_group: Any = None, sync_on_compute: bool = True
    ) -> None:
        # With a cache, a rank that got no new batch would skip the merge that the others wait in.
        super().__init__(
            process_group=process_group, sync_on_compute=sync_on_compute, compute_with_cache=False
        )
        self.accumulator = start_from(template, names)
        self._names, self._in_state_dict = names, False
        self._is_single = len(names) == 1 and not is_for_every_class(names[0])

    @property
    def higher_is_better(self) -> bool | None:
        return parse(self._names[0]).higher_is_better if self._is_single else None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(self, preds: Any, target: Any, **options: Any) -> None:
        """Count a batch. `options` are those of the accumulator's `update`, such as `class_axis`."""
        self.accumulator.update(target, preds, **options)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, preds: Any, target: Any, **options: Any) -> Any:
        """Count a batch, and return the value of that batch on this rank."""
        batch = self.accumulator.empty().update(target, preds, **options)
        self._forward_cache = self._values(batch)
        self.accumulator += batch
        self._update_count += 1
        return self._forward_cache

    def compute(self) -> Any:
        """The value since the last `reset`, over all the ranks, each of which must call this."""
        local = self.accumulator
        return self._values(all_merge(local, self.process_group) if self.sync_on_compute else local)

    def reset(self) -> None:
        super().reset()
        self.accumulator.reset()

    def merge_state(self, incoming_state: "Metric") -> None:
        """Add the counts of another `Metric`."""
        self.accumulator += incoming_state.accumulator
        self._update_count += incoming_state._update_count

    def persistent(self, mode: bool = False) -> None:
        """Whether `state_dict` holds this rank's counts. As in torchmetrics, by default it does not."""
        self._in_state_dict = mode

    def _values(self, source: Accumulator) -> Any:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        values = {
            name: torch.tensor(0.0 if math.isnan(value) else value, dtype=dtype, device=self.device)
            for name, value in source.compute(*self._names).items()
        }
        return values[self._names[0]] if self._is_single else values

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._in_state_dict:
            destination[f"{prefix}accumulator"] = _as_tensor(self.accumulator.to_bytes())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if (saved := state_dict.pop(f"{prefix}accumulator", None)) is not None:
            self.accumulator = self.accumulator.empty() + from_bytes(_as_bytes(saved))
            self._update_count = min(self.accumulator.count, 1)
        super()._load_from_state_dict(state_dict, prefix, *arguments)
