"""Metrics that accumulate counts, merge across hosts and divide once."""

from typing import Any, Protocol, Self


class Evaluator(Protocol):
    """Sees each example once, in any order. It is pickled to travel between hosts.

    The report also draws its `confusion` matrix or its precision-recall `curves()`, if any.
    """

    def add(self, index: int, truth: Any, prediction: Any) -> None:
        """Counts the example at `index` of the split."""

    def merge(self, other: Self) -> None:
        """Takes in what another host counted."""

    def compute(self) -> dict[str, float]:
        """Scores as fractions. One that is undefined for this set is left out."""
