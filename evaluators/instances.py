"""Pascal VOC and COCO scores for instance masks.

A mask is a bool array as large as its box, whose corners are whole pixels.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluators import coco, voc
from evaluators.comparison import Comparison, Truth, box_intersections
from evaluators.detection import ComparingEvaluator


class Instances(NamedTuple):
    """What was found in one image, best first."""

    boxes: np.ndarray  # [K, 4] integers, as (x0, y0, x1, y1) in the image's own pixels.
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] classes from 0.
    masks: Sequence[np.ndarray]
    size: tuple[int, ...]  # The image's (height, width).

    def from_score(self, least: float) -> "Instances":
        keep = self.scores >= least
        masks = list(itertools.compress(self.masks, keep))
        return Instances(self.boxes[keep], self.scores[keep], self.labels[keep], masks, self.size)


class InstanceEvaluator(ComparingEvaluator):
    """Masks are compared as they come, and only their overlaps are kept."""

    def add(self, index: int, truth: tuple[Truth, Sequence[np.ndarray]], found: Instances) -> None:
        objects, masks = truth
        boxes = objects.boxes.astype(int)
        shared = box_intersections(found.boxes, boxes) * (found.labels[:, None] == objects.labels)
        for k, g in zip(*np.nonzero(shared), strict=True):
            pair = (found.boxes[k], found.masks[k]), (boxes[g], masks[g])
            near, far = (
                np.maximum(found.boxes[k], boxes[g])[:2],
                np.minimum(found.boxes[k], boxes[g])[2:],
            )
            first, second = (
                mask[near[1] - y : far[1] - y, near[0] - x : far[0] - x]
                for (x, y, _, _), mask in pair
            )
            shared[k, g] = np.count_nonzero(first & second)
        self.images[index] = Comparison(
            objects, _pixels(masks), found.scores, found.labels, _pixels(found.masks), shared
        )

    def compute(self) -> dict[str, float]:
        images = self.in_order()
        values: dict[str, float] = {}
        for percent in (50, 70):
            keys = f"mask_ap{percent}", f"voc07_ap{percent}"
            values |= voc.scores(images, self.names, percent / 100, keys)
        by_coco = coco.scores(images, self.names, self.max_detections)
        return values | {f"coco_{key}": value for key, value in by_coco.items()}


def _pixels(masks: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([np.count_nonzero(mask) for mask in masks], int)
