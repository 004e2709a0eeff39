"""COCO and Pascal VOC scores for boxes."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evaluators import voc


class Detections(NamedTuple):
    """What was found in one image, best first."""

    boxes: np.ndarray  # [K, 4] as (x0, y0, x1, y1) in the image's own pixels.
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] classes from 0.

    def select(self, keep: np.ndarray) -> "Detections":
        """Those that an index or boolean array picks."""
        return Detections(*(values[keep] for values in self))


class Truth(Protocol):
    """The labelled objects of one image, with boxes like those of `Detections`."""

    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def areas(self) -> np.ndarray: ...
    @property
    def crowd(self) -> np.ndarray: ...
    @property
    def difficult(self) -> np.ndarray: ...


class DetectionEvaluator:
    """`max_detections` is how many boxes per image and class the COCO scores consider."""

    def __init__(self, class_names: Sequence[str], max_detections: int = 100) -> None:
        self._names = list(class_names)
        self._max_detections = max_detections
        self._images: dict[int, tuple[Truth, Detections]] = {}

    def add(self, index: int, truth: Truth, prediction: Detections) -> None:
        self._images[index] = (truth, prediction)

    def merge(self, other: Self) -> None:
        self._images |= other._images

    def compute(self) -> dict[str, float]:
        # Equal scores rank by image, so the order must not depend on the number of hosts.
        images = [self._images[index] for index in sorted(self._images)]
        return self._coco_scores(images) | self._voc_scores(images)

    def _coco_scores(self, images: list[tuple[Truth, Detections]]) -> dict[str, float]:
        truths, detections = [], []
        for image, (truth, found) in enumerate(images):
            # An area outside every size range is how pycocotools is told to ignore a box.
            areas = np.where(truth.difficult, -1, truth.areas)
            truths += _coco_rows(image, truth.boxes, truth.labels, area=areas, iscrowd=truth.crowd)
            boxes = found.boxes.astype(np.float64)
            areas = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
            detections += _coco_rows(image, boxes, found.labels, area=areas, score=found.scores)
        with contextlib.redirect_stdout(io.StringIO()):
            sets = (_coco_set(rows, len(images), len(self._names)) for rows in (truths, detections))
            scorer = COCOeval(*sets, "bbox")
            scorer.params.maxDets = [self._max_detections]
            scorer.evaluate()
            scorer.accumulate()
        precision = scorer.eval["precision"][..., 0]  # [overlaps, recalls, classes, sizes]
        overall = precision[..., 0]
        parts = {"ap": overall, "ap50": overall[0], "ap75": overall[5]}
        for index, size in enumerate(("small", "medium", "large"), start=1):
            parts[f"ap_{size}"] = precision[..., index]
        parts["ar"] = scorer.eval["recall"][:, :, 0]
        for label, name in enumerate(self._names):
            parts |= {f"ap/{name}": overall[..., label], f"ap50/{name}": overall[0, :, label]}
        return {key: float(x[x >= 0].mean()) for key, x in parts.items() if (x >= 0).any()}

    def _voc_scores(self, images: list[tuple[Truth, Detections]]) -> dict[str, float]:
        matches = [
            voc.match(*found, truth.boxes, truth.labels, truth.difficult | truth.crowd)
            for truth, found in images
        ]
        scores, labels, hits = map(np.concatenate, zip(*matches, strict=True))
        wanted = np.concatenate([t.labels[~(t.difficult | t.crowd)] for t, _ in images])
        by_class = {
            name: voc.average_precision(scores[labels == label], hits[labels == label], count)
            for label, name in enumerate(self._names)
            if (count := int((wanted == label).sum()))
        }
        if not by_class:
            return {}
        area, eleven_points = np.mean(list(by_class.values()), axis=0).tolist()
        return {
            "voc_ap": area,
            "voc07_ap": eleven_points,
            **{f"voc_ap/{name}": both[0] for name, both in by_class.items()},
            **{f"voc07_ap/{name}": both[1] for name, both in by_class.items()},
        }


def _coco_rows(
    image: int, boxes: np.ndarray, labels: np.ndarray, **fields: np.ndarray
) -> list[dict[str, Any]]:
    sized = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], -1)
    columns = {"bbox": sized, "category_id": labels, **fields}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


def _coco_set(rows: list[dict[str, Any]], images: int, classes: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        # From 1, because pycocotools reads id 0 as "no match".
        "annotations": [row | {"id": number} for number, row in enumerate(rows, start=1)],
    }
    coco.createIndex()
    return coco
