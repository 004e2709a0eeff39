"""COCO's AP for rotated boxes, by exact polygon overlap, and the error of their angles."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from evaluators import coco, voc
from evaluators.detection import APEvaluator, best_matches
from evaluators.iou import Overlaps
from input_pipelines import rotated_boxes
from input_pipelines.example import Objects
from input_pipelines.predictions import RotatedBoxes


def _corners(truth: Objects) -> np.ndarray:
    return np.zeros((len(truth), 4, 2)) if truth.corners is None else truth.corners


def rotated_overlaps(truth: Objects, found: RotatedBoxes) -> Overlaps:
    true, own = _corners(truth), found.corners.astype(np.float64)
    truth = dataclasses.replace(truth, areas=rotated_boxes.areas(true))
    shared = rotated_boxes.intersections(own, true)
    return Overlaps(
        truth, truth.areas, found.scores, found.labels, rotated_boxes.areas(own), shared
    )


class RotatedEvaluator(APEvaluator):
    def __init__(self, class_names: Sequence[str], max_detections: int) -> None:
        super().__init__(class_names, max_detections)
        self._errors: list[tuple[int, float]] = []  # A label, and degrees between the longer sides.

    def add(self, index: int, truth: Objects, found: RotatedBoxes) -> None:
        self.images[index] = rotated_overlaps(truth, found)
        own, true = best_matches(self.images[index].iou(), found, truth)
        axes = (
            rotated_boxes.long_axes(found.corners[own]),
            rotated_boxes.long_axes(_corners(truth)[true]),
        )
        degrees = np.degrees(np.abs(axes[0] - axes[1]))
        self._errors += zip(
            truth.labels[true].tolist(), np.minimum(degrees, 180 - degrees).tolist(), strict=True
        )

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._errors += other._errors

    def compute(self) -> dict[str, float]:
        images = self.in_order()
        by_coco = coco.scores(images, self.names, self.max_detections)
        values = {f"rotated_{key}": x for key, x in by_coco.items()}
        if self._errors:
            labels, degrees = np.transpose(self._errors)
            values["angle_error"] = float(np.median(degrees))
            for label in np.unique(labels).astype(int):
                values[f"angle_error/{self.names[label]}"] = float(
                    np.median(degrees[labels == label])
                )
        return values | voc.operating_point(images, 0.5)
