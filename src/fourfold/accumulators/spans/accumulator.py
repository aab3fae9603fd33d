"""`Spans`: the entities in sequences of tags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fourfold._errors import InputError, show
from fourfold._types import Array
from fourfold.accumulators.per_class_leaf import PerClassLeaf
from fourfold.accumulators.renaming import Renaming
from fourfold.accumulators.spans.layout import SequenceLayout
from fourfold.accumulators.spans.tags import Tagging
from fourfold.accumulators.spans.type_counts import TypeCounts
from fourfold.inputs.labels.rules import LabelRules, label_list
from fourfold.metrics import intervals
from fourfold.metrics.formulas import Counts, averaged
from fourfold.metrics.names import Metric

_WITHOUT_NEGATIVES = Counts(*np.array([1, 1, 1, np.nan]))


class Spans(PerClassLeaf, stored_as="Spans"):
    """Counts entities, each of which is right only with its type and both its ends. A row is a sequence.

    It takes lists of tags, or padded arrays of ids with ids or logits as `y_pred`. A metric with no average
    is over all entities, as "micro" is.

    Args:
        tags: The tag of each id, as a sequence or a model's `id2label`. Ids and logits need it.
        scheme: None reads tags as conlleval does. "IOB2", "IOBES" and "BILOU" count only well-formed spans.
        ignore: A true id or tag whose tokens are removed before entities are found, such as -100.

    >>> import fourfold as ff
    >>> spans = ff.Spans().update([["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "I-PER", "O", "O"]])
    >>> spans.labels, spans.precision(), spans.recall(None).tolist()
    (('LOC', 'PER'), 1.0, [0.0, 1.0])
    """

    def __init__(
        self,
        tags: Iterable[str] | Mapping[int, str] | None = None,
        *,
        scheme: Literal["IOB2", "IOBES", "BILOU"] | None = None,
        ignore: Any = None,
    ) -> None:
        self._tagging = Tagging(tags, scheme, ignore)
        self._rules = LabelRules(None, None, None, "raise")
        super().__init__()

    @property
    def labels(self) -> tuple[str, ...]:
        """The entity types, sorted: those in `tags`, or else those of the entities so far."""
        with self._lock:
            return tuple(self._store().by_type(1)[0])

    def counts(self) -> Counts:
        """The named tuple `(tp, fp, fn, tn)` of arrays in the order of `labels`. `tn` is NaN."""
        with self._lock:
            return _counts(self._store().by_type(1)[1][:, 0])

    def _settings(self) -> dict[str, Any]:
        tags = self._tagging.tags
        return {"tags": tags and list(tags), "scheme": self._tagging.scheme, "ignore": self._tagging.ignore}

    def _layout(self) -> SequenceLayout:
        return SequenceLayout(self._rules, self._tagging)

    def _new_store(self, wrapped: bool) -> TypeCounts:
        return TypeCounts(self._tagging, self._tagging.types)

    def _store(self) -> TypeCounts:
        return self._settled().store  # type: ignore[return-value]

    def _relabelled(self, renaming: Renaming, state: Any) -> tuple[dict[str, Any], Any]:
        types, counts = state.store.by_type(state.table.size)
        changes = self._tagging.renamed(renaming.names)
        names = renaming.of(types, closed=self._tagging.tags is not None)
        return changes, lambda store, traits: store.filled(names, counts)

    def _default_names(self) -> tuple[str, ...]:
        return ("f1", "precision", "recall", "f1_macro")

    def _named_classes(self, metric: Metric) -> tuple[str, ...]:
        return self.labels

    def _entities(self) -> tuple[Sequence[str], Counts]:
        return self.labels, self.counts()

    @np.errstate(all="ignore")
    def _values(
        self,
        store: TypeCounts,
        parts: int,
        metric: Metric,
        fill: float | None,
        warn: bool,
        labels: Any = None,
    ) -> Any:
        if metric.definition.basis != "class" or np.isnan(metric.apply(_WITHOUT_NEGATIVES)):
            raise InputError(
                f"entities have no true negatives and no scores, so Spans has no {metric.name}. Use "
                "precision, recall, f1 or jaccard; for metrics of tokens, count the tags with Confusion"
            )
        if metric.average == "samples":
            raise InputError('Spans keeps no mean over rows. Choose "micro", "macro", "weighted" or None')
        types, counts = store.by_type(parts)
        covered: Any = counts.any(0)
        if (labels := metric.labels or labels) is not None:
            counts, covered = np.pad(counts, [(0, 0), (0, 0), (0, 1)])[..., self._places(types, labels)], True
        return averaged(metric.apply, _counts(counts.astype(float)), metric.average, fill, None, covered)

    def _places(self, types: list[str], labels: Any) -> list[int]:
        """-1 for a type that has had no entity yet."""
        places, listed = {kind: at for at, kind in enumerate(types)}, label_list(labels)
        for label in listed:
            if label in places:
                continue
            parsed = self._tagging.parse(label)
            if (
                self._tagging.tags is not None
                or not isinstance(label, str)
                or (parsed and parsed[1] in places)
            ):
                raise InputError(
                    f"{show(label)} is not among the entity types, {show(types)}. Name one of them"
                )
        return [places.get(label, -1) for label in listed]  # type: ignore[arg-type]

    def _interval(self, metric: Metric, level: float) -> tuple[float, float]:
        self._compute([metric], None)
        raise intervals.unsupported(
            "the entities of one sequence are not independent. Wrap Spans in Grouped, and pass the id of "
            "each sequence or document as group="
        )


def _counts(counts: Array) -> Counts:
    return Counts(counts[0], counts[1], counts[2], np.full(counts.shape[1:], np.nan))
