"""What detection and instance segmentation share: a list of scored objects for each image."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from input_pipelines import formats, statistics
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example
from input_pipelines.predictions import Detections
from input_pipelines.synthetic import scenes
from trainers.config import rules
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.inference import flips_and_scales
from trainers.reporting import console
from trainers.task import Task, View

_MAX_LOADED_TO_COUNT = 500


class ObjectProblem(Task):
    """A method adds `view` and `objects_in`, and gets flips, scales and NMS from here."""

    #: Whether `infer` does the flip test itself, by averaging the network's outputs.
    averages_flips: ClassVar[bool] = False
    config_keys: ClassVar[Sequence[Key]] = (
        shared("data.image_size", commands=INFERENCE),
        Key("data.max_objects", None, rules.whole(),
            "Slots per image; by default the most needed."),
        Key("test.max_detections", None, rules.whole(),
            "Objects per image; by default 100, or more for crowded data.", commands=INFERENCE),
        Key("test.scales", (1.0,), rules.many(rules.POSITIVE, least=1),
            "Pool the objects found at these scales.", commands=NOT_EXPORT),
        Key("test.flip", False, rules.FLAG, "Also use the mirror image.", commands=NOT_EXPORT),
    )  # fmt: skip
    label_stats = staticmethod(statistics.of_boxes)

    @abc.abstractmethod
    def view(self, example: Example, scale: float) -> View:
        """The network's input for an example, at `scale` times the usual size."""

    @abc.abstractmethod
    def objects_in(self, example: Example, view: View, decoded: Any) -> Detections:
        """What `decode` gave for one view, as objects in the example's own pixels."""

    @abc.abstractmethod
    def suppress(self, found: Any, views: int) -> Detections:
        """The objects that were pooled from so many `views`, without their duplicates."""

    @property
    @abc.abstractmethod
    def default_threshold(self) -> float:
        """The least score of an object that is drawn or written."""

    @classmethod
    def open_objects(cls, settings: Settings, readers: Mapping[str, formats.Reader]) -> Dataset:
        if settings["data.path"] is not None:
            return formats.recognise(settings["data.path"], readers, settings["data.format"])
        return scenes.dataset(settings.suggest_size((128, 128)))

    @classmethod
    def suggest_slots(
        cls, settings: Settings, dataset: Dataset, examples: Sequence[Example]
    ) -> int:
        """Makes room for the objects of the fullest training image, and returns their number."""
        records, generated = dataset.splits["train"], settings["data.path"] is None
        listed: list[Any] = [getattr(record, "objects", None) for record in records]
        if generated:
            counts = np.array([scenes.MAX_OBJECTS])
        elif all(objects is not None for objects in listed):
            counts = np.array(list(map(len, listed)))
        elif len(records) <= _MAX_LOADED_TO_COUNT:
            counts = np.array([len(record.load().objects) for record in records])
        else:  # Counting would mean reading the whole set; the loader reports what does not fit.
            counts = np.array([len(example.objects) for example in examples])
        if not (most := int(counts.max())):
            raise ConfigError(f"The training images in {dataset.source} have no labelled objects.")
        room = most if generated or len(counts) == len(records) else max(100, 2 * most)
        slots = settings.suggest("data.max_objects", -(-room // 8) * 8)
        if most > slots and len(counts) == len(records):
            console.warn(
                f"{np.maximum(counts - slots, 0).sum()} objects in {(counts > slots).sum()} images "
                f"are past data.max_objects={slots}, and are left out. {most} would hold them all."
            )
        settings.suggest("test.max_detections", 100 if most <= 100 else -(-most // 80) * 100)
        return most

    @property
    def _flip(self) -> bool:
        return self.config.test.flip and not self.averages_flips

    def views(self, example: Example) -> list[View]:
        return flips_and_scales.views(example, self.view, self.config.test.scales, self._flip)

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        parts = [self.objects_in(example, *pair) for pair in zip(views, decoded, strict=True)]
        kept = self.suppress(flips_and_scales.pooled(example, parts, self._flip), len(views))
        best = np.argsort(-kept.scores, kind="stable")
        return kept.select(best[: self.config.test.max_detections])

    def confident(self, found: Detections, threshold: float | None) -> Any:
        """The objects that reach the threshold, with their classes' names."""
        kept = found.select(
            found.scores >= (self.default_threshold if threshold is None else threshold)
        )
        return dataclasses.replace(kept, names=[self.class_names[x] for x in kept.labels])

    def captions(self, labels: np.ndarray, scores: np.ndarray | None = None) -> list[str]:
        endings = [""] * len(labels) if scores is None else [f" {score:.2f}" for score in scores]
        return [self.class_names[x] + ending for x, ending in zip(labels, endings, strict=True)]

    def entries(self, found: Detections) -> list[dict[str, Any]]:
        """The objects as `predictions.json` lists them."""
        return [
            {
                "box": box.round(2).tolist(),
                "score": round(float(score), 5),
                "class": self.classes[label].name,
                "class_id": self.classes[label].id,
            }
            for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True)
        ]

    def coco_shapes(self, found: Any) -> list[dict[str, Any]]:
        """Each object's geometry in a COCO results file."""
        return [{"bbox": [x0, y0, x1 - x0, y1 - y0]} for x0, y0, x1, y1 in found.boxes.tolist()]

    def results(
        self, example: Example, prediction: Detections, ids: Mapping[int, int]
    ) -> list[dict[str, Any]]:
        image = example.name if example.image_id is None else example.image_id
        rows = zip(
            prediction.labels.tolist(), self.coco_shapes(prediction), prediction.scores, strict=True
        )
        return [
            {"image_id": image, "category_id": ids[label], **shape, "score": float(score)}
            for label, shape, score in rows
            if label in ids
        ]
