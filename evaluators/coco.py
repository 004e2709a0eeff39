"""COCO AP and AR from precomputed IoUs, by faster-coco-eval (same results as pycocotools)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from evaluators.iou import Overlaps


class _Scorer(COCOeval_faster):
    """A COCOeval that looks IoUs up, so that it needs neither boxes nor masks."""

    def __init__(self, images: Sequence[Overlaps], classes: int) -> None:
        truths, found = [], []
        for number, image in enumerate(images):
            truth = image.truth
            # An area outside every size range is how the scorer is told to ignore an object.
            areas = np.where(truth.difficult, -1, truth.areas)
            truths += _rows(number, truth.labels, areas, "iscrowd", truth.crowd.astype(int))
            found += _rows(number, image.labels, image.sizes, "score", image.scores)
        true_set, found_set = (_as_coco(rows, len(images), classes) for rows in (truths, found))
        super().__init__(true_set, found_set, "bbox")
        self._images = images
        self._overlaps = [image.iou(within_crowds=True) for image in images]

    def computeIoU(self, number: int, label: int) -> Any:  # noqa: N802
        image = self._images[number]
        found = np.flatnonzero(image.labels == label)
        ranked = found[np.argsort(-image.scores[found], kind="stable")][: self.params.maxDets[-1]]
        return self._overlaps[number][ranked][:, image.truth.labels == label].tolist()


def scores(images: Sequence[Overlaps], names: Sequence[str], most: int) -> dict[str, float]:
    """COCO metrics, overall and per class, from the best `most` detections per image and class."""
    scorer = _Scorer(images, len(names))
    scorer.params.maxDets = [most]
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][..., 0]  # [IoU thresholds, recalls, classes, sizes]
    overall = precision[..., 0]
    parts = {"ap": overall, "ap50": overall[0], "ap75": overall[5]}
    for index, size in enumerate(("small", "medium", "large"), start=1):
        parts[f"ap_{size}"] = precision[..., index]
    parts["ar"] = scorer.eval["recall"][:, :, 0]
    for label, name in enumerate(names):
        parts |= {f"ap/{name}": overall[..., label], f"ap50/{name}": overall[0, :, label]}
    return {key: float(x[x >= 0].mean()) for key, x in parts.items() if (x >= 0).any()}


def _rows(
    image: int, labels: np.ndarray, areas: np.ndarray, key: str, values: np.ndarray
) -> list[dict[str, Any]]:
    rows = zip(labels.tolist(), areas.astype(float).tolist(), values.tolist(), strict=True)
    return [{"image_id": image, "category_id": c, "area": area, key: x} for c, area, x in rows]


def _as_coco(rows: list[dict[str, Any]], images: int, classes: int) -> COCO:
    for number, row in enumerate(rows, start=1):  # The scorer reads id 0 as "no match".
        row["id"] = number
    ids = {"images": range(images), "categories": range(classes)}
    return COCO({key: [{"id": i} for i in x] for key, x in ids.items()} | {"annotations": rows})
