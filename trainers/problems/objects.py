"""What boxes, keypoints and instance masks share: a list of scored objects for each image."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from input_pipelines import formats, statistics
from input_pipelines.boxes import box_iou
from input_pipelines.dataset import Dataset
from input_pipelines.disk import limits
from input_pipelines.disk.scan import ExampleStats, stats_of
from input_pipelines.errors import DataIssue
from input_pipelines.example import Example, Objects, Record, size_of
from input_pipelines.formats.labelled import Labels
from input_pipelines.loader import Transform
from input_pipelines.predictions import Detections, Instances
from input_pipelines.synthetic import scenes
from input_pipelines.transforms import crops, letterbox
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key
from trainers.config.measurement import Measured, TrainingSet, cropped_for_statistics
from trainers.config.shared_keys import shared
from trainers.distributed.hardware import Hardware
from trainers.errors import ConfigError
from trainers.inference import flips_and_scales, nms, object_tiles, tiling
from trainers.inference.findings import Findings
from trainers.problems import object_sizes
from trainers.problems.prelabels import PreLabels
from trainers.reporting import console
from trainers.task import Task, View

_INPUT_SIDES = (512, 800)  # About the largest default input, on a CPU and on an accelerator.
# Of a teacher's objects: the share of its threshold from which one is doubtful, and two IoUs.
_DOUBTFUL, _SAME_OBJECT, _DUPLICATE = 0.25, 0.5, 0.7


def _crop_size(config: Config, data: TrainingSet) -> int:
    size = config.given.get("data.image_size")
    if data.is_generated or (size and size != config.untouched["data.image_size"]):
        return 0
    return object_sizes.crop_side(data.examples(), _INPUT_SIDES[data.hardware.accelerated])


def _window(config: Config, data: TrainingSet) -> tuple[int, int] | None:
    side = config["data.crop_size"]
    return (side, side) if side else None


def object_counts(config: Config, data: TrainingSet) -> np.ndarray:
    """The objects in each image of any split, or in each window under `data.crop_size`."""
    if data.is_generated:
        return np.array([scenes.MAX_OBJECTS])
    return _counts(data.dataset, config["data.crop_size"])


def _counts(dataset: Dataset, crop: int) -> np.ndarray:
    records = (x for split in dataset.splits.values() for x in cropped_for_statistics(split, crop))
    return np.array(list(map(_count_objects, records)))


def _max_objects(config: Config, data: TrainingSet) -> int:
    return -(-int(object_counts(config, data).max()) // 8) * 8


def _max_detections(config: Config, data: TrainingSet) -> int:
    return detections_for(int(object_counts(config, data).max()))


_CROP = ("data.crop_size",)
_SIZING = (*_CROP, "data.by_orientation", "train.compute_budget", "data.pixels")
IMAGE_SIZE = shared(
    "data.image_size",
    commands=INFERENCE,
    follows=_SIZING,
)
MAX_DETECTIONS = Key(
    "test.max_detections", Measured(_max_detections), rules.whole(),
    "Objects per image; by default 100, or more for crowded data.", commands=INFERENCE,
    follows=_CROP,
)  # fmt: skip


class ObjectProblem(Task):
    """A method adds `view` and `objects_in`, and gets flips, scales, tiles and NMS from here."""

    #: Whether `infer` does the flip test itself, by averaging the network's outputs.
    averages_flips: ClassVar[bool] = False
    #: The least score that is shown, for weights that have not been scored.
    usual_threshold: ClassVar[float]
    config_keys: ClassVar[Sequence[Key]] = (
        IMAGE_SIZE,
        Key("data.max_objects", Measured(_max_objects), rules.whole(1, 5 * limits.OBJECTS),
            "Slots per image; by default the most needed.", follows=_CROP),
        MAX_DETECTIONS,
        Key("test.scales", (1.0,), rules.many(rules.POSITIVE, least=1),
            "Pool the objects found at these scales.", commands=NOT_EXPORT),
        Key("test.flip", False, rules.FLAG, "Also use the mirror image.", commands=NOT_EXPORT),
        Key("data.crop_size", Measured(_crop_size), rules.whole(0),
            "Train on square windows of this side, or with 0 on whole images; by default windows "
            "if the objects would otherwise shrink too far.", follows=("data.image_size",)),
        dataclasses.replace(tiling.WINDOW, default=_window, follows=_CROP),
        tiling.STRIDE,
        Key("test.trim_bars", False, rules.FLAG, "Cut the plain bars off a letterboxed image.",
            commands=INFERENCE),
        Key("test.shown_score", None, rules.FRACTION,
            "The least score of an object that is drawn or written; by default the best F1's.",
            commands=NOT_EXPORT),
    )  # fmt: skip
    label_stats = staticmethod(statistics.of_boxes)

    @abc.abstractmethod
    def view(self, example: Example, scale: float) -> View:
        """The network's input for an example, at `scale` times the usual size."""

    @abc.abstractmethod
    def objects_in(self, example: Example, view: View, decoded: Any) -> Detections:
        """What `decode` gave for one view, as objects in the example's own pixels."""

    def suppress(self, found: Any, views: int) -> Detections:
        """The objects that were pooled from so many `views`, without their duplicates."""
        return nms.nms(found, self.config.test.nms_overlap) if views > 1 else found

    def truth(self, example: Example) -> Any:
        return example.objects

    def result(self, prediction: Any, threshold: float | None) -> Detections:
        return self.confident(prediction, threshold)

    @property
    def default_threshold(self) -> float:
        """`test.shown_score`, or else that of the best F1, or else the problem's usual one."""
        choices = self.config.test.shown_score, self.tuned_threshold, self.usual_threshold
        return next(choice for choice in choices if choice is not None)

    @staticmethod
    def generated(size: tuple[int, int]) -> Dataset:
        """The scenes of `size` (height, width) that train when no data is named."""
        return scenes.dataset(size)

    @classmethod
    def open_objects(cls, config: Config, readers: Mapping[str, formats.Reader]) -> Dataset:
        if config["data.path"] is not None:
            return formats.recognise(config["data.path"], readers, config["data.format"])
        return cls.generated(config["data.image_size"] or (128, 128))

    @classmethod
    def suggest(cls, config: Config, dataset: Dataset, hardware: Hardware) -> None:
        if dataset.format == "generated":
            return
        if not any(map(_count_objects, dataset.splits["train"])):
            raise ConfigError(f"The training images in {dataset.source} have no labelled objects.")
        if "data.max_objects" in config.given:
            _warn_of_overflow(config, dataset)

    def bucket(self, record: Record) -> int:
        """Upright images make batches of their own, under `data.by_orientation`."""
        width, height = size_of(record) if self.config.get("data.by_orientation") else (0, 0)
        return int(height > width)

    def training_transform(self) -> Transform:
        side = self.config.data.crop_size
        return crops.CroppedAugmentation(self.augment(), side) if side else self.augment()

    def data_issues(self, source: str, stats: Sequence[ExampleStats]) -> list[DataIssue]:
        data = self.config.data
        return object_sizes.too_small(source, stats, data.image_size, data.crop_size)

    def limits_for(self, records: Sequence[Record]) -> dict[str, int]:
        records = cropped_for_statistics(records, self.config.data.crop_size)
        most = max(map(_count_objects, records))
        if most <= self.config.test.max_detections < detections_for(0):  # Lowered, for speed.
            return {}
        return {"test.max_detections": detections_for(most)}

    @property
    def _flip(self) -> bool:
        return self.config.test.flip and not self.averages_flips

    @property
    def max_detections(self) -> int:
        """In a whole image. With tiles, `test.max_detections` is for each of them."""
        return limits.OBJECTS if self.config.test.window else self.config.test.max_detections

    def _tiles(self, example: Example) -> tuple[np.ndarray, list[Example]]:
        """The windows `[T, 4]` as (x0, y0, x1, y1), and what each shows."""
        test, size = self.config.test, example.image.shape[:2]
        tiling.require_stride_within(test.window, test.stride)
        windows = object_tiles.windows(size, test.window or size, test.stride)
        return windows, [example] if len(windows) == 1 else [
            crops.crop(example, x) for x in windows
        ]

    def _picture(self, example: Example) -> tuple[np.ndarray, Example]:
        """The window (x0, y0, x1, y1) that `test.trim_bars` leaves, and what it shows."""
        whole = np.array([0, 0, *example.image.shape[1::-1]])
        window = letterbox.picture_window(example.image) if self.config.test.trim_bars else whole
        return window, example if (window == whole).all() else crops.crop(example, window)

    def views(self, example: Example) -> list[View]:
        tiles, scales = self._tiles(self._picture(example)[1])[1], self.config.test.scales
        return [
            x for tile in tiles for x in flips_and_scales.views(tile, self.view, scales, self._flip)
        ]

    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        window, picture = self._picture(example)
        found = self._objects_in_tiles(picture, views, decoded)
        if picture is example:
            return found
        return object_tiles.moved(found, window, example.image.shape[:2])

    def _objects_in_tiles(
        self, example: Example, views: Sequence[View], decoded: Sequence[Any]
    ) -> Detections:
        (windows, tiles), pairs = self._tiles(example), zip(views, decoded, strict=True)
        count, found = len(views) // len(tiles), []
        for tile in tiles:
            parts = [self.objects_in(tile, *pair) for pair in itertools.islice(pairs, count)]
            kept = self.suppress(flips_and_scales.pooled(tile, parts, self._flip), count)
            found.append(_best(kept, self.config.test.max_detections))
        if len(tiles) == 1:
            return found[0]
        return _best(object_tiles.joined(found, windows, example.image.shape[:2]), limits.OBJECTS)

    def findings(self, prediction: Detections, threshold: float | None) -> Findings:
        names = self.confident(prediction, threshold).names
        return Findings(
            names, float(prediction.scores.max(initial=0)), len(names) >= self.max_detections
        )

    def prelabels(self, format: str, folder: Path) -> PreLabels:
        return PreLabels(format, folder, self.classes, False, self._labels)

    def _labels(self, example: Example, prediction: Detections, threshold: float | None) -> Labels:
        shown = self.confident(prediction, threshold)
        masks = shown.masks.crops if isinstance(shown, Instances) else None
        areas, points = masks and [x.sum() for x in masks], self.points_of(shown)
        objects = Objects.of(shown.boxes.round(2), shown.labels, areas, **points)
        labelled = dataclasses.replace(example, objects=objects, instances=masks)
        return dataclasses.replace(Labels.of(labelled), scores=shown.scores)

    def points_of(self, found: Any) -> dict[str, Any]:
        """The `keypoints` or `corners` that predicted objects have as labels, if any."""
        return {}

    def labelled(self, example: Example, prediction: Detections) -> Example:
        """Doubtful objects become crowds, which are neither object nor background."""
        threshold = self.default_threshold
        kept = nms.nms(self.confident(prediction, _DOUBTFUL * threshold), _DUPLICATE)
        sure = kept.scores >= threshold
        # A duplicate of a sure object would only hide the background around that.
        apart = box_iou(kept.boxes, kept.boxes[sure]).max(1, initial=0) < _SAME_OBJECT
        kept = kept.select(sure | apart)
        objects = Objects.of(
            kept.boxes, kept.labels, crowd=kept.scores < threshold, **self.points_of(kept)
        )
        masks = kept.masks.crops if isinstance(kept, Instances) else None
        return dataclasses.replace(example, objects=objects, instances=masks)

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
                "label": int(label),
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


def _count_objects(record: Record) -> int:
    objects = getattr(record, "objects", None)
    if objects is not None:
        return len(objects)
    return stats_of(record).objects if hasattr(record, "stats") else len(record.load().objects)


def _warn_of_overflow(config: Config, dataset: Dataset) -> None:
    counts, slots = _counts(dataset, config["data.crop_size"]), config["data.max_objects"]
    if (most := counts.max()) > slots:
        console.warn(
            f"{np.maximum(counts - slots, 0).sum()} objects in {(counts > slots).sum()} images "
            f"are past data.max_objects={slots}, and are left out. {most} would hold them all."
        )


def detections_for(objects: int, usual: int = 100) -> int:
    """COCO's `usual` number, or for more objects a quarter more than theirs, for false alarms."""
    return usual if objects <= usual else math.ceil(1.25 * objects / usual) * usual


def _best(found: Detections, count: int) -> Detections:
    return found.select(np.argsort(-found.scores, kind="stable")[:count])
