"""COCO and Pascal VOC scores for boxes."""

from typing import NamedTuple

import numpy as np

from evaluators import coco, voc
from evaluators.comparison import (
    ComparingEvaluator,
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
