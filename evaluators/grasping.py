"""The rectangle metric for grasps."""

import collections
import math
from typing import Self

import numpy as np

from input_pipelines.grasping import rectangles
from input_pipelines.predictions import Grasps

_MIN_IOU = 0.25


class GraspEvaluator:
    """Top-k accuracy: a grasp is correct within 30 degrees of a label and above 0.25 IoU."""

    def __init__(self, top: int, floor: float) -> None:
        """Reports top-1 and top-`top` accuracy, among grasps with a quality above `floor`."""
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
        ranks = np.array(list(self._first_hits.elements()))
        limits = {"grasp_accuracy": 1, f"grasp_accuracy_top{self._top}": self._top}
        return {name: float((ranks <= k).mean()) for name, k in limits.items() if len(ranks)}
