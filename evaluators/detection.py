"""COCO and Pascal VOC scores for boxes."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from evaluators import coco, voc
from evaluators.iou import Overlaps
from input_pipelines.boxes import box_areas, box_intersections
from input_pipelines.example import Objects
from input_pipelines.predictions import Detections


class APEvaluator:
    """Base of the box and mask AP evaluators. `max_detections` is COCO's maxDets."""

    def __init__(self, class_names: Sequence[str], max_detections: int = 100) -> None:
        self.names, self.max_detections = list(class_names), max_detections
        self.images: dict[int, Overlaps] = {}

    def merge(self, other: Self) -> None:
        self.images |= other.images

    def in_order(self) -> list[Overlaps]:
        """The images by index, so that tied scores rank alike for any number of hosts."""
        return [self.images[index] for index in sorted(self.images)]

    def curves(self) -> dict[str, voc.Curve]:
        return voc.curves(self.in_order(), self.names, 0.5)


def box_overlaps(truth: Objects, prediction: Detections) -> Overlaps:
    boxes, scores = prediction.boxes.astype(np.float64), prediction.scores
    true_areas, areas = box_areas(truth.boxes), box_areas(boxes)
    shared = box_intersections(boxes, truth.boxes)
    return Overlaps(truth, true_areas, scores, prediction.labels, areas, shared)


def best_matches(
    iou: np.ndarray, found: Detections, truth: Objects
) -> tuple[np.ndarray, np.ndarray]:
    """The best detection and the index of each object found at an `iou [K, G]` of 0.5."""
    finds = (iou >= 0.5) & (found.labels[:, None] == truth.labels) & ~truth.crowd
    finds &= iou == iou.max(1, keepdims=True, initial=0)
    objects = np.flatnonzero(finds.any(0))
    if not len(objects):
        return objects, objects
    return np.where(finds, found.scores[:, None], -1)[:, objects].argmax(0), objects


class DetectionEvaluator(APEvaluator):
    def add(self, index: int, truth: Objects, prediction: Detections) -> None:
        self.images[index] = box_overlaps(truth, prediction)

    def compute(self) -> dict[str, float]:
        images = self.in_order()
        by_voc = voc.scores(images, self.names, 0.5, ("voc_ap", "voc07_ap"))
        by_coco = coco.scores(images, self.names, self.max_detections)
        return by_coco | by_voc | voc.operating_point(images, 0.5)
