"""Instance segmentation: a mask and a class for each object."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.instances import InstanceEvaluator, mask_overlaps
from evaluators.review.objects import ObjectReview
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Sample
from input_pipelines.formats import registry
from input_pipelines.predictions import Instances
from input_pipelines.transforms import instances
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key
from trainers.problems.objects import ObjectProblem
from trainers.visualization import draw_objects


class InstanceProblem(ObjectProblem):
    problem, score = "instances", "mask_ap50"
    usual_threshold = 0.5
    config_keys: ClassVar[Sequence[Key]] = (
        Key("data.class_name", "object", rules.TEXT,
            "The class of the objects in maps of instance ids.", text=True, commands=("pack",)),
        Key("eval.score", "coco_ap", rules.one_of("coco_ap", "mask_ap50"),
            "The score that picks the best checkpoint."),
        Key("test.nms_overlap", 0.3, rules.SHARE,
            "The IoU of boxes from which NMS drops an instance.", commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        dataset = cls.open_objects(config, registry.for_instances(config["data.class_name"]))
        if config["data.class_name"] not in dict(dataset.classes):
            config.refuse(("data.class_name",), "these data name their own classes")
        return dataset

    def evaluator(self) -> InstanceEvaluator:
        return InstanceEvaluator(self.class_names, self.max_detections)

    def review(self) -> ObjectReview:
        return ObjectReview(self.class_names, self.default_threshold, mask_overlaps, "coco_ap")

    def truth(self, example: Example) -> Example:
        return example

    def coco_shapes(self, found: Instances) -> list[dict[str, Any]]:
        # Given a box too, pycocotools would take the mask's area from that.
        return [{"segmentation": rle} for rle in found.masks.to_rles()]

    def draw_truth(self, example: Example) -> np.ndarray:
        boxes, captions = example.objects.boxes.astype(int), self.captions(example.objects.labels)
        return draw_objects.instances(example.image, boxes, example.instances or (), captions)

    def draw_sample(self, sample: Sample) -> np.ndarray:
        return self.draw_truth(instances.as_example(sample))

    def draw(self, example: Example, prediction: Instances, threshold: float | None) -> np.ndarray:
        shown = self.confident(prediction, threshold)
        captions = self.captions(shown.labels, shown.scores)
        crops = getattr(shown.masks, "crops", None)
        if crops is None:  # A predictor's result has whole masks.
            pairs = zip(shown.masks, shown.boxes, strict=True)
            crops = [mask[y0:y1, x0:x1] for mask, (x0, y0, x1, y1) in pairs]
        return draw_objects.instances(example.image, shown.boxes, crops, captions)

    def result(self, prediction: Instances, threshold: float | None) -> Instances:
        shown = self.confident(prediction, threshold)
        return dataclasses.replace(shown, masks=np.asarray(shown.masks))

    def describe(
        self, prediction: Instances, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown = self.confident(prediction, threshold)
        rows = zip(self.entries(shown), shown.masks.to_rles(), strict=True)
        return {"instances": [row | {"mask": mask} for row, mask in rows]}
