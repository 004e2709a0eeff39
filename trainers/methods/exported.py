"""Each problem's task for an ONNX file, which takes whole images and answers in their pixels.

Its name is `exported_` and the problem's.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from input_pipelines.example import Example
from input_pipelines.predictions import Detections, Instances, Keypoints, RotatedBoxes, Segmentation
from input_pipelines.transforms.segmentation import ResizeRule
from trainers.errors import ConfigError
from trainers.inference import mask_pasting
from trainers.problems.classification import ClassificationProblem
from trainers.problems.detection import DetectionProblem
from trainers.problems.instances import InstanceProblem
from trainers.problems.keypoints import KeypointProblem
from trainers.problems.rotated import RotatedProblem
from trainers.problems.segmentation import SegmentationProblem
from trainers.task import View

_MASK_THRESHOLD = 0.5


class _Exported:
    """What `merge` gets as decoded are the file's outputs for one image, by name."""

    def _cannot_train(self, *arguments: Any) -> NoReturn:
        raise ConfigError("An ONNX file cannot be trained.")

    augment: Any = _cannot_train
    losses: Any = _cannot_train
    decode: Any = _cannot_train
    model: Any = None

    def view(self, example: Example, scale: float = 1) -> View:
        return View({"image": example.image})


class ExportedDetector(_Exported, DetectionProblem, name="exported_detection"):
    def objects_in(self, example: Example, view: View, decoded: Any) -> Detections:
        found = Detections(decoded["boxes"].astype(float), decoded["scores"], decoded["labels"])
        return found.select(found.scores > 0)


class ExportedKeypointModel(_Exported, KeypointProblem, name="exported_keypoints"):
    def objects_in(self, example: Example, view: View, decoded: Any) -> Keypoints:
        return Keypoints(**decoded).select(decoded["scores"] > 0)


class ExportedRotatedDetector(_Exported, RotatedProblem, name="exported_rotated"):
    def objects_in(self, example: Example, view: View, decoded: Any) -> RotatedBoxes:
        return RotatedBoxes(**decoded).select(decoded["scores"] > 0)


class ExportedMaskModel(_Exported, InstanceProblem, name="exported_instances"):
    def objects_in(self, example: Example, view: View, decoded: Any) -> Instances:
        regions, scores, labels = (decoded[name] for name in ("regions", "scores", "labels"))
        size = example.image.shape[:2]
        return mask_pasting.paste(regions, scores, labels, decoded["masks"], size, _MASK_THRESHOLD)


class ExportedSegmenter(_Exported, SegmentationProblem, name="exported_segmentation"):
    @property
    def resize_rule(self) -> ResizeRule:
        return ResizeRule()

    def views(self, example: Example) -> list[View]:
        return [self.view(example)]

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        return Segmentation(decoded[0]["mask"].astype(np.uint8), self.class_names)


class ExportedClassifier(_Exported, ClassificationProblem, name="exported_classification"):
    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        return super().merge(example, views, [x["probabilities"] for x in decoded])
