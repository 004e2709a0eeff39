"""Metrics that accumulate counts, merge across hosts and divide once."""

from typing import Any, Protocol, Self


class Evaluator(Protocol):
    """Scores a split, seeing each example once in any order. It is pickled between hosts.

    The report also draws its `confusion` matrix or its precision-recall `curves()`, if any.
    """

    def add(self, index: int, truth: Any, prediction: Any) -> None:
        """Counts the example at `index` of the split."""

    def merge(self, other: Self) -> None:
        """Adds the counts of another host's evaluator."""

    def compute(self) -> dict[str, float]:
        """Returns the scores as fractions, and any errors. It leaves out what is undefined."""
