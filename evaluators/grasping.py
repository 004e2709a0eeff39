"""The rectangle metric for grasps."""

import collections
import math
from typing import Self

import numpy as np

from input_pipelines.grasping import rectangles
from input_pipelines.predictions import Grasps

_MIN_IOU = 0.25


class GraspEvaluator:
    """An image is right if one of its best grasps overlaps one of its labels enough."""

    def __init__(self, top: int, floor: float) -> None:
        """Scores the best grasp and the `top` best, of those whose quality is above `floor`."""
        self._top, self._floor = top, floor
        self._first_hits: collections.Counter[float] = collections.Counter()

    def add(self, index: int, truth: np.ndarray, prediction: Grasps) -> None:
        """`truth` holds corners `[G, 4, 2]`. Unlabelled images are left out."""
        if len(truth):
            grasps = rectangles.parameters(prediction.corners[prediction.qualities > self._floor])
            ranked = enumerate(grasps, start=1)
            hits = (n for n, grasp in ranked if rectangles.overlaps(grasp, truth).max() > _MIN_IOU)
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
