"""COCO and Pascal VOC scores for boxes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from evaluators import coco, voc
from evaluators.comparison import (
    Comparison,
    Truth,
    box_areas,
    box_intersections,
)


class Detections(NamedTuple):
    """What was found in one image, best first."""

    boxes: np.ndarray  # [K, 4] as (x0, y0, x1, y1) in the image's own pixels.
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] classes from 0.

    def select(self, keep: np.ndarray) -> "Detections":
        """Those that an index or boolean array picks."""
        return Detections(*(values[keep] for values in self))


class ComparingEvaluator:
    """`max_detections` is how many per image and class the COCO scores consider."""

    def __init__(self, class_names: Sequence[str], max_detections: int = 100) -> None:
        self.names, self.max_detections = list(class_names), max_detections
        self.images: dict[int, Comparison] = {}

    def merge(self, other: Self) -> None:
        self.images |= other.images

    def in_order(self) -> list[Comparison]:
        """Equal scores rank by image, so the order must not depend on the number of hosts."""
        return [self.images[index] for index in sorted(self.images)]

    def curves(self) -> dict[str, voc.Curve]:
        return voc.curves(self.in_order(), self.names, 0.5)


class DetectionEvaluator(ComparingEvaluator):
    def add(self, index: int, truth: Truth, prediction: Detections) -> None:
        boxes, scores, labels = prediction
        boxes = boxes.astype(np.float64)
        shared = box_intersections(boxes, truth.boxes)
        self.images[index] = Comparison(
            truth, box_areas(truth.boxes), scores, labels, box_areas(boxes), shared
        )

    def compute(self) -> dict[str, float]:
        images = self.in_order()
        by_voc = voc.scores(images, self.names, 0.5, ("voc_ap", "voc07_ap"))
        return coco.scores(images, self.names, self.max_detections) | by_voc
