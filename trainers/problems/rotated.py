"""Rotated boxes: four corners and a class for each object."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.iou import Overlaps
from evaluators.review.objects import ObjectReview
from evaluators.rotated import RotatedEvaluator, rotated_overlaps
from input_pipelines import rotated_boxes
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Sample
from input_pipelines.formats import registry
from input_pipelines.predictions import RotatedBoxes
from input_pipelines.synthetic import aircraft
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key
from trainers.problems.objects import ObjectProblem
from trainers.visualization import draw_objects


class RotatedProblem(ObjectProblem):
    """Training samples hold `image`, `rectangles` and `labels`. Unused slots are zero."""

    problem, score = "rotated", "rotated_ap"
    usual_threshold = 0.3
    generated = staticmethod(aircraft.dataset)
    config_keys: ClassVar[Sequence[Key]] = (
        Key("test.nms_overlap", 0.4, rules.SHARE,
            "The IoU from which NMS drops a rotated box, among several scales.",
            commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        return cls.open_objects(config, registry.for_rotated_boxes())

    def evaluator(self) -> RotatedEvaluator:
        return RotatedEvaluator(self.class_names, self.max_detections)

    def review(self) -> ObjectReview:
        def overlaps(example: Example, prediction: RotatedBoxes) -> Overlaps:
            return rotated_overlaps(example.objects, prediction)

        return ObjectReview(self.class_names, self.default_threshold, overlaps, self.score)

    def points_of(self, found: RotatedBoxes) -> dict[str, Any]:
        return {"corners": found.corners.astype(np.float64).round(2)}

    def coco_shapes(self, found: RotatedBoxes) -> list[dict[str, Any]]:
        polygons = found.corners.reshape(-1, 1, 8).tolist()
        return [
            x | {"segmentation": y}
            for x, y in zip(super().coco_shapes(found), polygons, strict=True)
        ]

    def draw_truth(self, example: Example) -> np.ndarray:
        corners, labels = example.objects.corners, example.objects.labels
        corners = np.zeros((0, 4, 2)) if corners is None else corners
        return draw_objects.rotated(example.image, corners, labels, self.captions(labels))

    def draw_sample(self, sample: Sample) -> np.ndarray:
        used = sample["rectangles"][:, 2] > 0
        corners, labels = (
            rotated_boxes.corners_of(sample["rectangles"][used]),
            sample["labels"][used],
        )
        return draw_objects.rotated(sample["image"], corners, labels, self.captions(labels))

    def draw(
        self, example: Example, prediction: RotatedBoxes, threshold: float | None
    ) -> np.ndarray:
        shown = self.confident(prediction, threshold)
        captions = self.captions(shown.labels, shown.scores)
        return draw_objects.rotated(example.image, shown.corners, shown.labels, captions)

    def describe(
        self, prediction: RotatedBoxes, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown = self.confident(prediction, threshold)
        rows = zip(self.entries(shown), self.points_of(shown)["corners"].tolist(), strict=True)
        return {"detections": [row | {"corners": corners} for row, corners in rows]}
