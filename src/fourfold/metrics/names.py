"""Metrics as strings: "f0.5_micro" is `fbeta(0.5, average="micro")`."""

import difflib
import functools
import re
from typing import Any, NamedTuple

from fourfold._errors import InputError
from fourfold.metrics.registry import REGISTRY, Definition

AVERAGES = ("binary", "micro", "macro", "weighted", "samples")
_WITH_OPTION = ("fbeta", "top_k_accuracy")  # These are spelled with it, as "f2" and "top5_accuracy".


class Metric(NamedTuple):
    name: str
    """Its name in the registry."""
    average: str | None = "binary"
    """"binary" also where the string has no average."""
    option: Any = None
    """F's beta, top-k's k, or kappa's weights."""

    @property
    def definition(self) -> Definition:
        return REGISTRY[self.name]

    @property
    def higher_is_better(self) -> bool:
        return self.definition.higher_is_better

    def apply(self, given: Any) -> Any:
        """The formula, with the option."""
        return self.definition.apply(given, self.option)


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
    if stem in REGISTRY and stem not in _WITH_OPTION:
        return Metric(REGISTRY[stem].name, average)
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
    plain = REGISTRY.keys() - _WITH_OPTION
    averaged = [*(name for name in plain if REGISTRY[name].basis in ("class", "ranking")), "f1", "f2"]
    known = {*plain, *averaged, "top5_accuracy", "kappa_linear", "kappa_quadratic"}
    known.update(f"{stem}_{average}" for stem in averaged for average in AVERAGES[1:])
    swapped = "_".join(text.split("_")[::-1])
    habits |= {"fbeta": "f2", "acc": "accuracy", "f1_score": "f1"}
    return (
        habits.get(text)
        or difflib.get_close_matches(swapped if swapped in known else text, sorted(known), 1, 0)[0]
    )
