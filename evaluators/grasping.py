"""The rectangle metric."""

import collections
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

_MIN_OVERLAP = 0.25


class GraspEvaluator:
    """An image is right if one of its best grasps overlaps one of its labels enough."""

    def __init__(
        self, overlaps: Callable[[np.ndarray, np.ndarray], np.ndarray], top: int, floor: float
    ) -> None:
        """`overlaps` compares a grasp with the labels. Only qualities above `floor` count."""
        self._overlaps, self._top, self._floor = overlaps, top, floor
        self._first_hits: collections.Counter[float] = collections.Counter()

    def add(self, index: int, truth: np.ndarray, prediction: Any) -> None:
        """`prediction` has `grasps` and `quality`, best first. Unlabelled images are left out."""
        if len(truth):
            ranked = enumerate(prediction.grasps[prediction.quality > self._floor], start=1)
            hits = (n for n, grasp in ranked if self._overlaps(grasp, truth).max() > _MIN_OVERLAP)
            self._first_hits[next(hits, math.inf)] += 1

    def merge(self, other: Self) -> None:
        self._first_hits += other._first_hits

    def compute(self) -> dict[str, float]:
        hits = self._first_hits
        limits = {"grasp_accuracy": 1, f"grasp_accuracy_top{self._top}": self._top}
        return {
            name: sum(count for rank, count in hits.items() if rank <= limit) / hits.total()
            for name, limit in limits.items()
            if hits
        }
