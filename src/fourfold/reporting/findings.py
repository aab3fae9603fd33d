"""What a careful colleague would point out. Each claim is a plain fact of the counts, or passes a test."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fourfold.accumulators.interface import WIDE_BOUNDS, measure
from fourfold.metrics.names import parse
from fourfold.reporting import curves, wording
from fourfold.reporting.breakdown import Breakdown
from fourfold.reporting.classifier import Classifier
from fourfold.reporting.estimates import interval
from fourfold.reporting.evidence import FEW, against, bar, below
from fourfold.reporting.periods import Periods
from fourfold.reporting.view import View
from fourfold.reporting.wording import capital, exact, listing, number, percent, plural


class Finding(NamedTuple):
    kind: str
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


Findings = Iterator[Finding]


def findings(view: View) -> list[Finding]:
    """The gravest first."""
    whole = view.whole
    if not whole.support.any():
        return []
    return [
        *_majority(whole),
        *_never_predicted(whole),
        *_ranking(whole),
        *(() if view.slices is None else _slices(view.slices)),
        *(() if view.trend is None else _trend(view.trend)),
        *_threshold(whole),
        *_worst_class(whole),
        *_confused(whole),
        *_calibration(whole),
        *_few_rows(whole),
        *_binning(view),
    ]


def _majority(whole: Classifier) -> Findings:
    if whole.multilabel:
        return
    top, total = int(whole.support.argmax()), whole.support.sum().item()
    if np.count_nonzero(whole.support) == 1:
        detail = "These rows cannot show whether the model tells classes apart."
        yield Finding("one_class", f"Every row is truly of class {whole.names[top]}.", detail)
        return
    # Only the rows on which the model and the guess differ tell them apart, as in McNemar's test.
    gained, lost = np.delete(whole.counts.tp, top).sum().item(), whole.counts.fn.item(top)
    if gained <= lost or (not whole.weighted and (gained - lost) ** 2 < 3.84 * (gained + lost)):
        yield Finding(
            "majority" if gained <= lost else "near_majority",
            f"Accuracy does not {'' if gained <= lost else 'clearly '}beat always guessing the majority.",
            f"Calling every row {whole.names[top]} would score {number(whole.support[top] / total)}; "
            f"the model scores {number(whole.counts.tp.sum() / total)}. Judge it by precision and recall.",
        )


def _never_predicted(whole: Classifier) -> Findings:
    missed = [at for at in whole.classes if whole.support[at] and not whole.predicted[at]]
    if missed:
        missed.sort(key=whole.support.item, reverse=True)
        whose = "Their" if missed[1:] else "Its"
        detail = f"{whose} recall is 0, and {whose.lower()} precision is undefined."
        yield Finding("never_predicted", f"{_subject(whole, missed)} never predicted.", detail)


def _subject(whole: Classifier, classes: list[int]) -> str:
    """Such as "Class a is", or "Classes a and b are"."""
    names = listing([whole.names[at] for at in classes[:4]], len(classes))
    return capital(f"{whole.nouns} {names} are" if classes[1:] else f"{whole.noun} {names} is")


def _ranking(whole: Classifier) -> Findings:
    if whole.ranking is None or not whole.binary or whole.support.min() < FEW:
        return
    ends = interval(whole.leaf, "roc_auc")
    if ends is None or ends[0] > 0.5:
        return
    auc = measure(whole.leaf, "roc_auc")
    detail = f"ROC AUC is {number(auc)} ({wording.span(ends)}), and guessing scores 0.5."
    if auc < 0.5 and against(auc, whole.support.min(), 0.5) > bar(1):
        advice = f"Check that they are the scores of class {wording.label(whole.positive)}."
        yield Finding("reversed", "The scores rank the classes backwards.", f"{detail} {advice}")
    else:
        yield Finding("chance", "The scores do not clearly rank better than chance.", detail)


def _slices(slices: Breakdown) -> Findings:
    told: set[int] = set()
    for name, lagging in slices.lagging.items():
        if lagging[0] in told:
            continue
        told.update(lagging)
        (hits, trials), worst, metric = slices.sums(name), lagging[0], wording.metric(name)
        keys = [slices.labels[at] for at in lagging[:4]]
        low, rest = hits[worst] / trials[worst], (hits.sum() - hits[worst]) / (trials.sum() - trials[worst])
        detail = f"In {keys[0]} it is {number(low)}, against {number(rest)} in the other slices."
        rivals = trials >= FEW
        rivals[lagging], rivals[worst] = True, False
        if (below(hits[worst], trials[worst], hits[rivals], trials[rivals]) > 2).all():  # Two sigma.
            headline = f"Slice {keys[0]} is clearly the worst on {metric}."
            detail += f" Also low: {listing(keys[1:], len(lagging) - 1)}." if keys[1:] else ""
        else:
            subject = f"Slices {listing(keys, len(lagging))} are" if keys[1:] else f"Slice {keys[0]} is"
            headline = f"{subject} clearly worse than the rest on {metric}."
        yield Finding("worst_slice", headline, detail)


def _trend(trend: Periods) -> Findings:
    """Finds the run of periods that is most surely below the others."""
    size = len(trend.keys)
    starts, ends = np.triu_indices(size + 1, 1)
    # A dip is two changes, so it has to explain the counts clearly better than one change does.
    needed = bar(size * len(trend.tested)) + bar(size) * ((starts > 0) & (ends < size))
    for name in trend.tested if size > 1 else ():
        running = np.pad(trend.sums(name), ((0, 0), (1, 0))).cumsum(1)
        inside = running[:, ends] - running[:, starts]
        outside = running[:, -1:] - inside
        margin = below(inside[0], inside[1], outside[0], outside[1]) - needed
        if margin[best := margin.argmax()] <= 0:
            continue
        start, end, metric = starts[best], ends[best], capital(wording.metric(name))
        low, rest = (number(sums[0, best] / sums[1, best]) for sums in (inside, outside))
        since, until = (trend.spell(trend.keys[at % size]) for at in (start, end))
        if end == size:
            yield Finding(
                "fall", f"{metric} has fallen.", f"It is {low} since {since}, and was {rest} before."
            )
        elif start == 0:
            yield Finding(
                "rise", f"{metric} has risen.", f"It is {rest} since {until}, and was {low} before."
            )
            continue  # What one metric has gained, the next may have lost.
        else:
            detail = f"It was {low} from {since} until {until}, and {rest} otherwise."
            yield Finding("dip", f"{metric} dipped for a while.", detail)
        return


def _threshold(whole: Classifier) -> Findings:
    if whole.ranking is None or not whole.binary or whole.weighted or not whole.support.all():
        return
    *_, f1, cuts = curves.by_threshold(whole)
    bins = whole.ranking.bins()
    for digits in range(1, 18):  # The roundest threshold that is as good as the best.
        threshold = float(f"{cuts[f1.argmax()]:.{digits}g}")
        new = whole.ranking.scores.at(threshold)
        # What a threshold inside a bin would do is not known.
        if new.f1() > f1.max() - 0.001 and not ((bins.low < threshold) & (threshold <= bins.high)).any():
            break
    old = whole.ranking.scores.at()
    # Calling more rows positive raises F1 just if more than F1 / 2 of them are, so the rows between the two
    # thresholds are the evidence. And they must differ from the rest: F1 also rewards calling every row.
    moved = abs(new.tp + new.fp - old.tp - old.fp)
    if (
        new.f1() >= old.f1() + 0.01
        and against(abs(new.tp - old.tp) / moved, moved, old.f1() / 2) > bar(10)
        and below(new.fn, new.fn + new.tn, new.tp, new.tp + new.fp) > bar(10)
    ):
        yield Finding(
            "threshold",
            f"A threshold of {exact(threshold)} would do better than {exact(whole.threshold)}.",
            f"F1 would rise from {number(old.f1())} to {number(new.f1())} on these rows, "
            f"with precision {number(new.precision())} and recall {number(new.recall())}.",
        )


def _worst_class(whole: Classifier) -> Findings:
    if len(whole.classes) < 3 or whole.weighted:
        return
    hits, rows = whole.counts.tp.astype(float), whole.support.astype(float)
    other_hits, other_rows = hits.sum() - hits, rows.sum() - rows
    clear = (below(hits, rows, other_hits, other_rows) > bar(len(rows))) & (whole.predicted > 0)
    if clear.any():
        lagging = sorted(np.flatnonzero(clear).tolist(), key=lambda at: hits[at] / rows[at])
        at = lagging[0]
        low, rest = number(hits[at] / rows[at]), number(other_hits[at] / other_rows[at])
        headline = f"{_subject(whole, lagging)} missed clearly more often than the rest."
        detail = f"The recall of {whole.names[at]} is {low}, against {rest} in the other {whole.nouns}."
        yield Finding("worst_class", headline, detail)


def _confused(whole: Classifier) -> Findings:
    """Names the largest cells, if they hold more than an even share of the errors."""
    if len(whole.classes) < 3:
        return
    errors, cells = whole.counts.fn.sum().item(), len(whole.classes) * (len(whole.classes) - 1)
    rows = errors / whole.support.sum().item() * whole.count  # With weights, the rows that they stand for.
    pairs = [
        f"{whole.names[true]} is taken for {whole.names[predicted]} in {percent(count / whole.support[true])}"
        for true, predicted, count in whole.confused[:3]
        if count > errors / cells and against(count / errors, rows, 1 / cells) > bar(cells)
    ]
    if pairs:
        headline = f"{'These pairs are' if pairs[1:] else 'This pair is'} confused most."
        yield Finding("confused", headline, f"Class {listing([f'{pairs[0]} of its rows', *pairs[1:]])}.")


def _calibration(whole: Classifier) -> Findings:
    if whole.ranking is None or whole.ranking.kind == "rank" or whole.weighted or whole.multilabel:
        return
    positives, rows, mean = np.transpose(curves.calibration_bins(whole))
    share = positives / rows
    strength = against(share, rows, mean.clip(1e-6, 1 - 1e-6)) * (np.abs(share - mean) > 0.05)
    if strength[worst := strength.argmax()] > bar(len(rows)):
        outcome = "predicted rightly" if whole.threshold is None else f"of class {whole.names[1]}"
        given = f"Rows given a probability near {percent(mean[worst])}"
        detail = f"{given} are {outcome} {percent(share[worst])} of the time."
        yield Finding("calibration", "The probabilities cannot be taken at face value.", detail)


def _few_rows(whole: Classifier) -> Findings:
    doubt = f"Under {FEW}, chance alone moves a figure a long way."
    if whole.count < FEW:
        yield Finding(
            "few_rows", "Every figure rests on too few rows.", f"The count is {whole.count}. {doubt}"
        )
    if whole.count < FEW or whole.weighted:  # A sum of weights does not tell how many rows it came from.
        return
    thin = sorted((at for at in whole.classes if 0 < whole.support[at] < FEW), key=whole.support.item)
    if thin:
        sizes = listing([f"{whole.names[at]} has {whole.support[at]}" for at in thin[:3]])
        subject = f"{len(thin):,} {whole.nouns}" if thin[1:] else f"{whole.noun} {whole.names[thin[0]]}"
        detail = f"{capital(whole.noun)} {sizes}. {doubt}"
        yield Finding("few_rows", f"The recall of {subject} rests on too few rows.", detail)
    if whole.target is not None and whole.target not in thin and 0 < whole.predicted[whole.target] < FEW:
        called = (
            f"The model calls {plural(whole.predicted[whole.target], 'row')} {whole.names[whole.target]}."
        )
        yield Finding("few_rows", "Precision rests on too few rows.", f"{called} {doubt}")


def _binning(view: View) -> Findings:
    for name in view.values:
        if view.whole.ranking is None or parse(name).definition.basis != "ranking":
            continue
        low, high = view.whole.ranking.scores.bounds(name)
        if high - low > WIDE_BOUNDS:
            detail = f"Its exact value is from {wording.span((low, high))}. Raise max_bins, or clip outliers."
            yield Finding("binning", f"Binning leaves {wording.metric(name)} uncertain.", detail)
