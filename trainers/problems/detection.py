"""Object detection: a box and a class for each object."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.detection import DetectionEvaluator, box_overlaps
from evaluators.iou import Overlaps
from evaluators.review.objects import ObjectReview
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Objects, Sample
from input_pipelines.formats import registry
from input_pipelines.predictions import Detections
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key, when
from trainers.errors import ConfigError
from trainers.inference import nms
from trainers.problems.objects import ObjectProblem
from trainers.problems.prelabels import PreLabels
from trainers.visualization import draw_objects


class DetectionProblem(ObjectProblem):
    """Training samples hold `image`, and `boxes` and `labels` in which unused slots are zero."""

    problem, score = "detection", "ap50"
    usual_threshold = 0.3
    config_keys: ClassVar[Sequence[Key]] = (
        Key("eval.score", "ap", rules.one_of("ap", "ap50", "voc_ap", "voc07_ap"),
            "The score that picks the best checkpoint."),
        Key("test.nms", "auto", rules.one_of("auto", "off", "soft", "plain"),
            "The kind of NMS; auto is soft for several views, else off.", commands=NOT_EXPORT),
        Key("test.nms_overlap", 0.5, rules.FRACTION, "The IoU above which plain NMS drops a box.",
            applies=when("test.nms", "plain"), commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        return cls.open_objects(config, registry.for_boxes())

    def suppress(self, found: Detections, views: int) -> Detections:
        test = self.config.test
        if test.nms == "plain":
            return nms.nms(found, test.nms_overlap)
        soft = test.nms == "soft" or (test.nms == "auto" and views > 1)
        return nms.soft_nms(found) if soft else found

    def evaluator(self) -> DetectionEvaluator:
        return DetectionEvaluator(self.class_names, self.max_detections)

    def review(self) -> ObjectReview:
        def overlaps(example: Example, prediction: Detections) -> Overlaps:
            return box_overlaps(example.objects, prediction)

        return ObjectReview(self.class_names, self.default_threshold, overlaps, "ap")

    def prelabels(self, format: str, folder: Path) -> PreLabels:
        if format == "masks":
            raise ConfigError("--labels=masks needs outlines, and this model finds boxes.")
        return super().prelabels(format, folder)

    def draw_truth(self, example: Example) -> np.ndarray:
        boxes, labels = example.objects.boxes, example.objects.labels
        return draw_objects.boxes(example.image, boxes, labels, self.captions(labels))

    def draw_sample(self, sample: Sample) -> np.ndarray:
        used = (sample["boxes"][:, 2:] > sample["boxes"][:, :2]).all(-1)
        objects = Objects.of(sample["boxes"][used], sample["labels"][used])
        return self.draw_truth(Example("", sample["image"], objects))

    def draw(self, example: Example, prediction: Detections, threshold: float | None) -> np.ndarray:
        shown = self.confident(prediction, threshold)
        captions = self.captions(shown.labels, shown.scores)
        return draw_objects.boxes(example.image, shown.boxes, shown.labels, captions)

    def describe(
        self, prediction: Detections, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        return {"detections": self.entries(self.confident(prediction, threshold))}
