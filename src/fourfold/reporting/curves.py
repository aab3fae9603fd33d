"""The charts of a `Scores`."""

import math
from typing import Any

import numpy as np

from fourfold._types import Array
from fourfold.accumulators.interface import Ranking, measure
from fourfold.metrics.names import Metric
from fourfold.reporting import wording
from fourfold.reporting.chart import Axis, Chart, Line
from fourfold.reporting.classifier import Classifier

_MOST_LINES = 5
_ENDS = np.array([0.0, 1.0])


def charts(whole: Classifier) -> list[Chart]:
    if whole.ranking is None or not whole.count:
        return []
    drawn = [roc(whole), precision_recall(whole)]
    if whole.target is not None or whole.multilabel:
        drawn.append(thresholds(whole))
    if whole.ranking.kind != "rank":
        drawn.append(calibration(whole))
    return drawn


def roc(whole: Classifier, label: Any = None) -> Chart:
    scores, (labels, which) = _ranking(whole).scores, _chosen(whole, label)
    lines = [Line(_legend(whole, one, "roc_auc", "AUC"), *scores.roc_curve(one)[:2]) for one in labels]
    lines += [*_operating_point(whole, "fpr", "recall"), Line("guessing", _ENDS, _ENDS, guide=True)]
    note = f"Positives found against false alarms, as the threshold falls. Top left is best.{which}"
    return Chart("ROC curve", note, Axis.over("False positive rate"), Axis.over("Recall"), lines)


def precision_recall(whole: Classifier, label: Any = None) -> Chart:
    scores, (labels, which) = _ranking(whole).scores, _chosen(whole, label)
    lines = []
    for one in labels:
        precision, recall, _ = scores.pr_curve(one)
        lines.append(Line(_legend(whole, one, "average_precision", "AP"), recall, precision, steps=True))
    lines += _operating_point(whole, "recall", "precision")
    if len(labels) == 1 and len(precision) > 1:  # At the lowest threshold, precision is the prevalence.
        lines.append(Line("guessing", _ENDS, precision[[0, 0]], guide=True))
    note = f"What finding more positives costs in precision. Top right is best.{which}"
    return Chart("Precision and recall", note, Axis.over("Recall"), Axis.over("Precision"), lines)


def thresholds(whole: Classifier, label: Any = None) -> Chart:
    precision, recall, f1, cuts = by_threshold(whole, label)
    x = Axis.over("Threshold", cuts)
    named = {"precision": precision, "recall": recall, "F1": f1}
    lines = [Line(name, cuts, values, steps=True) for name, values in named.items()]
    if whole.threshold is not None and x.low <= whole.threshold <= x.high:
        lines.append(
            Line(f"in use, {wording.exact(whole.threshold)}", np.full(2, whole.threshold), _ENDS, guide=True)
        )
    note = "What would happen if scores from this value up were called positive."
    note += " All labels are pooled." * (whole.multilabel and label is None)
    return Chart("Choice of threshold", note, x, Axis.over(""), lines)


def by_threshold(whole: Classifier, label: Any = None) -> tuple[Array, Array, Array, Array]:
    """Precision, recall, F1 and the thresholds, from the highest down."""
    precision, recall, cuts = _ranking(whole).scores.pr_curve(label)
    precision, recall = precision[-2::-1], recall[-2::-1]
    return precision, recall, 2 * precision * recall / np.maximum(precision + recall, 1e-300), cuts[::-1]


def calibration(whole: Classifier, label: Any = None) -> Chart:
    bins = calibration_bins(whole, label)
    estimates = [whole.proportion(positives, rows) for positives, rows, _ in bins]
    # The cells of one row are not independent, so pooled labels get no band.
    banded = not whole.weighted and not (whole.multilabel and label is None)
    ends = np.reshape([estimate.interval for estimate in estimates] if banded else [], (-1, 2))
    x, y = np.array([mean for *_, mean in bins]), np.array([estimate.value for estimate in estimates])
    name = f"calibration error {wording.number(_ranking(whole).scores.ece(label))}"
    lines = [
        Line(name, x, y, (ends[:, 0], ends[:, 1]) if banded else None, dots=True),
        Line("perfect", _ENDS, _ENDS, guide=True),
    ]
    top = _ranking(whole).form == "multiclass"
    across = Axis.over("Probability of the predicted class" if top else "Predicted probability")
    note = "Whether a probability means what it says. Below the diagonal it is too high."
    return Chart("Calibration", note, across, Axis.over("Share right" if top else "Share positive"), lines)


def calibration_bins(whole: Classifier, label: Any = None) -> list[tuple[float, float, float]]:
    """The positives, rows and mean probability of each occupied bin."""
    bins = _ranking(whole).calibration(label).tolist()
    return [(yes, no + yes, total / (no + yes)) for no, yes, total in bins if no + yes]


def _ranking(whole: Classifier) -> Ranking:
    assert whole.ranking is not None
    return whole.ranking


def _chosen(whole: Classifier, label: Any) -> tuple[list[Any], str]:
    """The labels to draw a line for, and a sentence if they are not all."""
    if label is not None or whole.aucs is None:
        return [whole.positive if label is None else label], ""
    aucs = whole.aucs
    defined = [position for position in whole.classes if not math.isnan(aucs[position])]
    if len(defined) <= _MOST_LINES:
        return [whole.labels[position] for position in defined], ""
    lowest = [whole.labels[position] for position in sorted(defined, key=aucs.item)[:_MOST_LINES]]
    return lowest, f" These are the {_MOST_LINES} {whole.nouns} of lowest AUC."


def _legend(whole: Classifier, label: Any, metric: str, short: str) -> str:
    value = measure(whole.leaf, Metric(metric, "macro"), None if label is None else [label])
    name = wording.label(label) if whole.aucs is None else whole.names[_ranking(whole).column(label)]
    return f"{name} ({short} {wording.number(value)})"


def _operating_point(whole: Classifier, x: str, y: str) -> list[Line]:
    if whole.target is None or whole.threshold is None:
        return []
    across, up = (np.array([whole.share(name, whole.target).value]) for name in (x, y))
    return (
        [Line(f"threshold {wording.exact(whole.threshold)}", across, up, dots=True)]
        if across + up >= 0
        else []
    )
