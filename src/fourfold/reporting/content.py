"""The sentences and tables that the text and the page both show."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fourfold.accumulators.interface import left_out
from fourfold.metrics.names import parse
from fourfold.reporting import wording
from fourfold.reporting.breakdown import Breakdown
from fourfold.reporting.classifier import Classifier
from fourfold.reporting.estimates import FEW_CELLS, Estimate
from fourfold.reporting.evidence import FEW
from fourfold.reporting.periods import Periods
from fourfold.reporting.view import View
from fourfold.reporting.wording import amount, percent, plural

MOST_ROWS = 15


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: Sequence[Sequence[str | Estimate]]
    marked: frozenset[int] = frozenset()
    """The rows that a finding is about."""


def facts(view: View) -> list[str]:
    """What was counted, and what was not."""
    whole = view.whole
    found = [plural(whole.count, "weighted row" if whole.weighted else "row")]
    if not whole.binary:
        found.append(plural(len(whole.classes), whole.noun, whole.nouns))
    if whole.target is not None:
        found.append(f"positive class {whole.names[whole.target]}")
    if whole.threshold is not None:
        found.append(f"threshold {wording.exact(whole.threshold)}")
    if view.slices is not None:
        found.append(plural(len(view.slices.keys), "slice"))
    expired, dropped = left_out(view.acc)
    causes = {"skipped as missing": view.acc.skipped, "expired": expired, "dropped as future": dropped}
    return found + [f"{rows:,} {cause}" for cause, rows in causes.items() if rows]


def gist(view: View) -> str:
    """The classifier in a sentence or two."""
    whole = view.whole
    total, right = whole.support.sum().item(), whole.counts.tp.sum().item()
    if not whole.count:
        return "No rows have been counted yet."
    if not total:
        return "No row has a true label." if whole.multilabel else "Every row has a weight of 0."
    if whole.multilabel:
        what, true, called = "true labels", total, whole.predicted.sum().item()
        calls, none = "the labels that it predicts", "It predicts no label."
    elif whole.target is not None and whole.binary and whole.support[whole.target]:
        name, right = whole.names[whole.target], whole.outcomes["tp"]
        true, called = whole.support.item(whole.target), whole.predicted.item(whole.target)
        what = f"row{'s' * (true != 1 or whole.weighted)} of class {name}"
        calls, none = f"those that it calls {name}", f"It calls no row {name}."
    else:
        guess = whole.support.max().item() / total
        baseline = f" Always guessing the commonest class would get {percent(guess)}." * (guess < 1)
        return f"The model is right on {percent(right / total)} of the rows.{baseline}"
    size = "" if whole.weighted else f"{amount(true)} "
    trust = f"Of {calls}, {percent(right / called)} are right." if called else none
    return f"The model finds {percent(right / true)} of the {size}{what}. {trust}"


def caveat(view: View) -> str:
    if view.whole.weighted:
        return "Rows are weighted, so there are no intervals, and no tests of slices, trends or thresholds."
    return "Ranges are 95% intervals for sampling error, and assume independent rows."


def metrics(view: View) -> dict[str, Estimate]:
    """The most telling first, unless they were named."""
    usual = ("accuracy", "f1_macro", "recall_macro", "precision_macro", "roc_auc_macro", "hamming_loss")
    if view.whole.binary:
        usual = ("recall", "precision", "f1", "accuracy", "roc_auc", "average_precision")
    first = () if view.names else usual
    return {name: view.metrics[name] for name in (*first, *view.metrics) if name in view.metrics}


def meaning(name: str, whole: Classifier) -> str:
    metric = parse("subset_accuracy" if whole.multilabel and name == "accuracy" else name)
    how = {
        "macro": f", averaged over {whole.nouns}",
        "weighted": f", averaged by {whole.noun} size",
        "micro": f", {whole.nouns} pooled",
        "samples": ", averaged over rows",
    }
    return metric.definition.meaning + how.get(metric.average or "", "")


def classes(whole: Classifier) -> Table:
    shown, noun = whole.worst_classes(MOST_ROWS), whole.noun
    note = f"Support is the {'weight' if whole.weighted else 'number'} of rows that truly have the {noun}."
    if len(shown) < len(whole.classes):
        note = f"The {len(shown)} of {len(whole.classes):,} whose F1 is most surely low. {note}"
    rows: list[list[str | Estimate]] = [
        [whole.names[at], amount(whole.support[at]), *whole.of_class(at).values()] for at in shown
    ]
    names = whole.of_class(shown[0]) if shown else ()
    return Table(f"By {noun}", note, [noun.title(), "Support", *_titles(names)], rows)


def confused(whole: Classifier) -> Table:
    rows = [
        [whole.names[true], whole.names[predicted], amount(count), percent(count / whole.support[true])]
        for true, predicted, count in whole.confused
    ]
    return Table(
        "Commonest errors", "The share is of the true class.", ["True", "Predicted", "Rows", "Share"], rows
    )


def slices(parts: Breakdown) -> Table:
    lead = parts.lead
    shown = parts.ranked(lead)[:MOST_ROWS]
    some = f"The {len(shown)} worst of {len(parts.keys):,}" if len(shown) < len(parts.keys) else "Worst first"
    how = "giving small slices the benefit of the doubt"
    note = f"{some} by {wording.metric(lead)}, {how if parts.rank_share(lead) else f'from {FEW} rows up'}."
    lagging = set(parts.lagging.get(lead, ()))
    marked = frozenset(row for row, at in enumerate(shown) if at in lagging)
    keys = {at: parts.labels[at] for at in shown}
    return Table("By slice", note, *_columns("Slice", parts, keys, lead), marked)


def periods(parts: Periods) -> Table:
    starts = {at: parts.spell(start) for at, start in enumerate(parts.keys)}
    return Table("Over time", f"Periods of {parts.span}.", *_columns("From", parts, starts, parts.names[0]))


def _columns(
    title: str, parts: Breakdown, keys: dict[int, str], lead: str
) -> tuple[list[str], Sequence[Sequence[str | Estimate]]]:
    """To keep the table narrow, only the leading metric has an interval."""
    others = [name for name in parts.names if name != lead]

    def row(at: int) -> list[str | Estimate]:
        plain = [Estimate(parts.value(name, at)) for name in others]
        return [keys[at], f"{parts.counts[at]:,}", parts.estimate(lead, at, FEW_CELLS), *plain]

    return [title, "Rows", *_titles([lead, *others])], [row(at) for at in keys]


def _titles(names: Iterable[str]) -> list[str]:
    return [wording.capital(wording.metric(name)) for name in names]
