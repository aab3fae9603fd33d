"""The per-class metrics as methods, for every accumulator that has per-class counts."""

from abc import abstractmethod
from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol

from fourfold._errors import InputError
from fourfold.metrics.formulas import fill_setting
from fourfold.metrics.names import AVERAGES, Metric
from fourfold.metrics.registry import REGISTRY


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


def per_class(name: str, metric: Metric, meaning: str) -> _Method:
    def method(
        self: "PerClassMethods",
        average: str | None = "binary",
        *,
        labels: Iterable[Any] | None = None,
        zero_division: float | None = None,
    ) -> Any:
        return self._per_class(
            metric._replace(average=average_setting(average)), labels, fill_setting(zero_division)
        )

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"""{meaning}.

    `average` is "binary" (the positive class), "micro", "macro", "weighted", or None for an array in the
    order of the labels. `labels` picks the classes. 0/0 is NaN, or 0 inside a mean, unless `zero_division`
    is 0, 1 or nan.
    """
    return method  # type: ignore[return-value]


class PerClassMethods:
    @abstractmethod
    def _per_class(self, metric: Metric, labels: Iterable[Any] | None, fill: float | None) -> Any:
        """A float, or an array if the average is None. It takes the lock."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> _Method:
            """The registry's metrics, which are added below."""

    f1 = per_class("f1", Metric("fbeta", option=1.0), "The harmonic mean of precision and recall")
    dice = per_class("dice", Metric("fbeta", option=1.0), "Dice's coefficient, which is F1")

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


for _name, _definition in REGISTRY.items():
    if _definition.basis == "class" and not hasattr(PerClassMethods, _name):
        setattr(PerClassMethods, _name, per_class(_name, Metric(_definition.name), _definition.meaning))
