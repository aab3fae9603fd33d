"""The per-class metrics as methods, for every accumulator that has per-class counts."""

from abc import abstractmethod
from collections.abc import Iterable
from numbers import Real
from typing import Any, Protocol

from fourfold._errors import InputError
from fourfold.metrics.formulas import fill_setting
from fourfold.metrics.names import AVERAGES, Metric


class _Method(Protocol):
    def __get__(self, instance: Any, owner: Any) -> "_Method": ...

    def __call__(
        self,
        average: str | None = ...,
        *,
        labels: Iterable[Any] | None = ...,
        zero_division: float | None = ...,
    ) -> Any: ...


def average_setting(average: Any) -> str | None:
    if average is not None and average not in AVERAGES:
        raise InputError(f"average must be None or one of {AVERAGES}; got {average!r}")
    return average  # type: ignore[no-any-return]


def per_class(name: str, meaning: str, formula: str | None = None, option: Any = None) -> _Method:
    def method(
        self: "PerClassMethods",
        average: str | None = "binary",
        *,
        labels: Iterable[Any] | None = None,
        zero_division: float | None = None,
    ) -> Any:
        metric = Metric(formula or name, average_setting(average), option)
        return self._per_class(metric, labels, fill_setting(zero_division))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"""{meaning}

    `average` is "binary" (the positive class), "micro", "macro", "weighted", or None for an array in the
    order of the labels. `labels` picks the classes. 0/0 is NaN, or 0 inside a mean, unless `zero_division`
    is 0, 1 or nan.
    """
    return method  # type: ignore[return-value]


class PerClassMethods:
    @abstractmethod
    def _per_class(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None) -> Any:
        """A float, or an array if the average is None. It takes the lock."""

    precision = per_class("precision", "TP / (TP + FP): the share of positive predictions that are right.")
    recall = per_class("recall", "TP / (TP + FN): the share of positives that are found.")
    sensitivity = per_class("sensitivity", "Another name for recall.", "recall")
    specificity = per_class("specificity", "TN / (TN + FP): the share of negatives that are left alone.")
    npv = per_class("npv", "TN / (TN + FN): the share of negative predictions that are right.")
    fpr = per_class("fpr", "FP / (FP + TN): the false positive rate, or type I error.")
    fnr = per_class("fnr", "FN / (FN + TP): the false negative rate, or type II error.")
    fdr = per_class("fdr", "FP / (FP + TP): the false discovery rate.")
    false_omission_rate = per_class("false_omission_rate", "FN / (FN + TN): one minus the NPV.")
    f1 = per_class("f1", "2 TP / (2 TP + FP + FN): the harmonic mean of precision and recall.", "fbeta", 1.0)
    jaccard = per_class("jaccard", "TP / (TP + FP + FN): intersection over union.")
    youden = per_class("youden", "Recall + specificity - 1: 0 for guessing, at any prevalence.")
    markedness = per_class("markedness", "Precision + NPV - 1.")
    gmean = per_class("gmean", "The geometric mean of recall and specificity.")
    positive_likelihood_ratio = per_class("positive_likelihood_ratio", "Recall / FPR; NaN if that is x/0.")
    negative_likelihood_ratio = per_class(
        "negative_likelihood_ratio", "FNR / specificity; NaN if that is x/0."
    )
    diagnostic_odds_ratio = per_class("diagnostic_odds_ratio", "(TP TN) / (FP FN); NaN if that is x/0.")
    prevalence = per_class("prevalence", "(TP + FN) / all: the share of rows that are truly positive.")

    def fbeta(
        self,
        beta: float,
        average: str | None = "binary",
        *,
        labels: Iterable[Any] | None = None,
        zero_division: float | None = None,
    ) -> Any:
        """The F-score that holds recall `beta` times as important as precision. The rest is as in `f1`."""
        if not isinstance(beta, Real) or not beta >= 0:
            raise InputError(f"beta must be a number, 0 or more; got {beta!r}")
        metric = Metric("fbeta", average_setting(average), float(beta))
        return self._per_class(metric, labels, fill_setting(zero_division))
