"""Metrics as strings: "f0.5_micro" is `fbeta(0.5, average="micro")`."""

import difflib
import functools
import re
from typing import Any, NamedTuple

from fourfold._errors import InputError
from fourfold.metrics.formulas import OVERALL, PER_CLASS

AVERAGES = ("binary", "micro", "macro", "weighted", "samples")
RANKING = ("roc_auc", "average_precision", "ks")
CALIBRATION = ("log_loss", "brier", "ece")
ROW_SHARES = ("accuracy", "error_rate", "top_k_accuracy")
LABEL_SETS = ("subset_accuracy", "hamming_loss")

_LOWER_IS_BETTER = frozenset(
    {
        "error_rate",
        "fpr",
        "fnr",
        "fdr",
        "false_omission_rate",
        "negative_likelihood_ratio",
        "hamming_loss",
        *CALIBRATION,
    }
)
_PLAIN = (*(name for name in PER_CLASS if name != "fbeta"), *OVERALL, *RANKING, *CALIBRATION, *LABEL_SETS)


class Metric(NamedTuple):
    name: str
    """The name of the method."""
    average: str | None = "binary"
    """"binary" also where the string has no average."""
    option: Any = None
    """F's beta, top-k's k, or kappa's weights."""

    @property
    def higher_is_better(self) -> bool:
        return self.name not in _LOWER_IS_BETTER


def parse(text: str) -> Metric:
    if not isinstance(text, str):
        raise InputError(
            f'a metric is named by a string such as "f1_macro", one to an argument; got {text!r}'
        )
    return _parse(text)


@functools.lru_cache(1024)
def _parse(text: str) -> Metric:
    stem, _, average = text.rpartition("_")
    if average not in AVERAGES:
        stem, average = text, "binary"
    if stem in _PLAIN or stem == "sensitivity":
        return Metric("recall" if stem == "sensitivity" else stem, average)
    if match := re.fullmatch(r"f([0-9]{1,9}(\.[0-9]+)?)", stem):
        return Metric("fbeta", average, float(match[1]))
    if match := re.fullmatch(r"top([1-9][0-9]{0,8})_accuracy", text):
        return Metric("top_k_accuracy", option=int(match[1]))
    if text in ("kappa_linear", "kappa_quadratic"):
        return Metric("kappa", option=text.removeprefix("kappa_"))
    raise InputError(f"unknown metric {text[:80]!r}. Did you mean {_nearest(text[:80].lower())!r}?")


def _nearest(text: str) -> str:
    habits = {
        "auc": "roc_auc",
        "auroc": "roc_auc",
        "ap": "average_precision",
        "tpr": "recall",
        "ppv": "precision",
    }
    averaged = [*PER_CLASS.keys() - {"fbeta"}, *RANKING, "f1", "f2", "sensitivity"]
    known = {*_PLAIN, *averaged, "top5_accuracy", "kappa_linear", "kappa_quadratic"}
    known.update(f"{stem}_{average}" for stem in averaged for average in AVERAGES[1:])
    swapped = "_".join(text.split("_")[::-1])
    habits |= {"fbeta": "f2", "acc": "accuracy", "f1_score": "f1"}
    return (
        habits.get(text)
        or difflib.get_close_matches(swapped if swapped in known else text, sorted(known), 1, 0)[0]
    )
