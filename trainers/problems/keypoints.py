"""Keypoints: a box, a class and named points for each object."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evaluators.iou import Overlaps
from evaluators.keypoints import COCO_SIGMAS, KeypointEvaluator, similarities
from evaluators.review.objects import ObjectReview
from input_pipelines import keypoint_order
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Objects, Sample
from input_pipelines.formats import registry
from input_pipelines.predictions import Keypoints
from input_pipelines.skeleton import Skeleton, numbered_points
from input_pipelines.synthetic import aircraft
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key
from trainers.config.measurement import Measured, TrainingSet
from trainers.errors import ConfigError
from trainers.problems.objects import MAX_DETECTIONS, ObjectProblem, detections_for, object_counts
from trainers.problems.prelabels import PreLabels
from trainers.visualization import draw_objects

_USUAL_SIGMA, _COCO_DETECTIONS = 0.05, 20
_NAMES = ("data.keypoints",)
_SHOWN = 0.5  # The confidence from which a predicted point is a label.


def _skeleton(data: TrainingSet) -> Skeleton:
    assert data.dataset.skeleton is not None
    return data.dataset.skeleton


def _names(config: Config, data: TrainingSet) -> tuple[str, ...]:
    return _skeleton(data).names


def _flip_idx(config: Config, data: TrainingSet) -> tuple[int, ...]:
    return _skeleton(data).flip_idx or Skeleton.of(config["data.keypoints"]).flip_idx or ()


def _edges(config: Config, data: TrainingSet) -> tuple[tuple[int, int], ...]:
    return _skeleton(data).edges


def _sigmas(config: Config, data: TrainingSet) -> float | tuple[float, ...]:
    names = config["data.keypoints"]
    if names == numbered_points(len(COCO_SIGMAS)):  # As YOLO's sets of people have them.
        return tuple(COCO_SIGMAS.values())
    plain = [name.lower().replace("-", "_").replace(" ", "_") for name in names]
    return (
        tuple(map(COCO_SIGMAS.__getitem__, plain))
        if set(plain) == COCO_SIGMAS.keys()
        else _USUAL_SIGMA
    )


def _max_detections(config: Config, data: TrainingSet) -> int:
    return detections_for(int(object_counts(config, data).max()), _COCO_DETECTIONS)


class KeypointProblem(ObjectProblem):
    """Training samples hold `image`, `boxes`, `labels` and `keypoints`. Unused slots are zero."""

    problem, score = "keypoints", "keypoint_ap"
    usual_threshold = 0.25
    generated = staticmethod(aircraft.dataset)
    config_keys: ClassVar[Sequence[Key]] = (
        Key("data.keypoints", Measured(_names), rules.many(rules.TEXT, least=1),
            "The names of the points to learn, in order; by default the data's.",
            commands=("pack",)),
        Key("data.flip_idx", Measured(_flip_idx), rules.many(rules.whole(0)),
            "For each point, the one that it becomes in a mirror image; by default from the data, "
            "and () if that is not known.", follows=_NAMES),
        Key("data.skeleton", Measured(_edges),
            rules.many(rules.row("two points", *[rules.whole(0)] * 2)),
            "The pairs of points, counted from 0, that pictures join.", resume=True,
            follows=_NAMES),
        Key("data.sigmas", Measured(_sigmas),
            rules.either(rules.POSITIVE, rules.many(rules.POSITIVE)),
            "The sigma of OKS, or one for each point; by default COCO's for its 17, else 0.05.",
            commands=("eval",), follows=_NAMES),
        dataclasses.replace(MAX_DETECTIONS, default=Measured(_max_detections),
                            help="Objects per image; by default 20, or more for crowded data."),
        Key("test.nms_overlap", 0.6, rules.SHARE,
            "The IoU of boxes from which NMS drops an object, among several scales.",
            commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def open_data(cls, config: Config) -> Dataset:
        dataset = cls.open_objects(config, registry.for_keypoints())
        return keypoint_order.with_points(dataset, config["data.keypoints"])

    @classmethod
    def check(cls, config: Config) -> None:
        points = list(range(len(config["data.keypoints"])))
        if len(set(config["data.keypoints"])) < len(points):
            raise ConfigError("data.keypoints names a point twice.")
        if config["data.flip_idx"] and sorted(config["data.flip_idx"]) != points:
            raise ConfigError(f"data.flip_idx must hold each of 0 to {points[-1]} once.")
        if any(max(pair) not in points for pair in config["data.skeleton"]):
            raise ConfigError(f"data.skeleton must join the points 0 to {points[-1]}.")
        _sigma_of_each(config)

    def evaluator(self) -> KeypointEvaluator:
        points, sigmas = self.config.data.keypoints, _sigma_of_each(self.config)
        return KeypointEvaluator(self.class_names, self.max_detections, points, sigmas)

    def review(self) -> ObjectReview:
        def overlaps(example: Example, prediction: Keypoints) -> Overlaps:
            return similarities(example.objects, prediction, _sigma_of_each(self.config))

        return ObjectReview(self.class_names, self.default_threshold, overlaps, self.score)

    def prelabels(self, format: str, folder: Path) -> PreLabels:
        data = self.config.data
        skeleton = Skeleton(data.keypoints, data.flip_idx or None, data.skeleton)
        return PreLabels(format, folder, self.classes, False, self._labels, skeleton)

    def points_of(self, found: Keypoints) -> dict[str, Any]:
        points = found.keypoints.astype(np.float64).round(2)
        points[..., 2] = 2
        return {"keypoints": np.where(found.keypoints[..., 2:] >= _SHOWN, points, 0)}

    def coco_shapes(self, found: Keypoints) -> list[dict[str, Any]]:
        return [{"keypoints": points.ravel().tolist()} for points in found.keypoints]

    def _drawn(
        self, image: np.ndarray, objects: Objects | Keypoints, captions: list[str]
    ) -> np.ndarray:
        boxed = draw_objects.boxes(image, objects.boxes, objects.labels, captions)
        if objects.keypoints is None:
            return boxed
        return draw_objects.keypoints(
            boxed, objects.keypoints, self.config.data.skeleton, image.shape[1]
        )

    def draw_truth(self, example: Example) -> np.ndarray:
        return self._drawn(example.image, example.objects, self.captions(example.objects.labels))

    def draw_sample(self, sample: Sample) -> np.ndarray:
        objects = Objects.of(sample["boxes"], sample["labels"], keypoints=sample["keypoints"])
        return self.draw_truth(Example("", sample["image"], objects.select(objects.areas > 0)))

    def draw(self, example: Example, prediction: Keypoints, threshold: float | None) -> np.ndarray:
        shown = self.confident(prediction, threshold)
        return self._drawn(example.image, shown, self.captions(shown.labels, shown.scores))

    def result(self, prediction: Keypoints, threshold: float | None) -> Keypoints:
        names = list(self.config.data.keypoints)
        return dataclasses.replace(self.confident(prediction, threshold), keypoint_names=names)

    def describe(
        self, prediction: Keypoints, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        shown = self.confident(prediction, threshold)
        rows = zip(
            self.entries(shown), shown.keypoints.astype(float).round(3).tolist(), strict=True
        )
        detections = [row | {"keypoints": points} for row, points in rows]
        return {"detections": detections, "keypoint_names": list(self.config.data.keypoints)}


def _sigma_of_each(config: Config) -> tuple[float, ...]:
    sigmas, points = config["data.sigmas"], len(config["data.keypoints"])
    if not isinstance(sigmas, tuple):
        return (sigmas,) * points
    if len(sigmas) != points:
        raise ConfigError(f"data.sigmas must be one number or {points}, and is {len(sigmas)}.")
    return sigmas
