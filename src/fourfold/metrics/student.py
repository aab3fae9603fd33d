"""Student's t distribution."""

import functools
import math


def two_sided(t: float, freedom: int) -> float:
    """The chance of a value further from 0 than `t`."""
    if math.isnan(t) or t == 0:
        return 1.0 if t == 0 else math.nan
    if abs(t) > 1e150:
        return 0.0
    a, x, y = freedom / 2, freedom / (freedom + t * t), t * t / (freedom + t * t)
    if x < (a + 1) / (a + 2.5):
        return _beta(a, 0.5, x, y)
    return 1 - _beta(0.5, a, y, x) if y else 1.0


def _beta(a: float, b: float, x: float, y: float) -> float:
    """The regularised incomplete beta function, by Lentz's method, where that converges. `y` is 1 - x."""
    front = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(y)
    value, above, below = 1.0, 1.0, 0.0
    for step in range(1, 2000):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / ((a + step - 1) * (a + step))
        above, below = 1 + term / above or 1e-300, 1 / (1 + term * below or 1e-300)
        value *= above * below
        if abs(above * below - 1) < 1e-15:
            break
    return math.exp(front) / (a * value)


@functools.lru_cache(1024)
def t_score(level: float, freedom: int) -> float:
    """The value within which, on both sides of 0, a share `level` of the distribution lies."""
    low, high = 0.0, 2.0
    while two_sided(high, freedom) > 1 - level:
        low, high = high, 2 * high
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if two_sided(middle, freedom) > 1 - level else (low, middle)
    return high
