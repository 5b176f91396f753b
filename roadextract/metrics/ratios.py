"""Arithmetic helpers for all metrics."""

from operator import add
from typing import Self


class Summable:
    """Mixin for a dataclass of counts that are added field by field, to pool a set of tiles."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


def compute_ratio(numerator: float, denominator: float) -> float:
    """Return 0 if `denominator` is 0, so that an empty prediction never scores well."""
    return numerator / denominator if denominator else 0.0


def compute_harmonic_mean(first: float, second: float) -> float:
    return compute_ratio(2 * first * second, first + second)
