"""COCO's scores, by pycocotools, from overlaps that are already known."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evaluators.comparison import Comparison


class _Scorer(COCOeval):
    """Looks overlaps up, so that it needs neither boxes nor masks."""

    def __init__(self, images: Sequence[Comparison], classes: int) -> None:
        truths, found = [], []
        for number, image in enumerate(images):
            truth = image.truth
            # An area outside every size range is how pycocotools is told to ignore an object.
            areas = np.where(truth.difficult, -1, truth.areas)
            truths += _rows(number, category_id=truth.labels, area=areas, iscrowd=truth.crowd)
            found += _rows(number, category_id=image.labels, area=image.sizes, score=image.scores)
        super().__init__(*(_as_set(rows, len(images), classes) for rows in (truths, found)), "bbox")
        self._overlaps = [image.overlaps(within_crowds=True) for image in images]

    def computeIoU(self, image: int, label: int) -> Any:  # noqa: N802
        found = sorted(self._dts[image, label], key=lambda row: -row["score"])
        sides = found[: self.params.maxDets[-1]], self._gts[image, label]
        if not all(sides):
            return []
        return self._overlaps[image][np.ix_(*([row["index"] for row in rows] for rows in sides))]


def scores(images: Sequence[Comparison], names: Sequence[str], most: int) -> dict[str, float]:
    """`most` is how many detections per image and class are considered."""
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = _Scorer(images, len(names))
        scorer.params.maxDets = [most]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., 0]  # [overlaps, recalls, classes, sizes]
    overall = precision[..., 0]
    parts = {"ap": overall, "ap50": overall[0], "ap75": overall[5]}
    for index, size in enumerate(("small", "medium", "large"), start=1):
        parts[f"ap_{size}"] = precision[..., index]
    parts["ar"] = scorer.eval["recall"][:, :, 0]
    for label, name in enumerate(names):
        parts |= {f"ap/{name}": overall[..., label], f"ap50/{name}": overall[0, :, label]}
    return {key: float(x[x >= 0].mean()) for key, x in parts.items() if (x >= 0).any()}


def _rows(image: int, **columns: np.ndarray) -> list[dict[str, Any]]:
    rows = enumerate(zip(*(column.tolist() for column in columns.values()), strict=True))
    return [dict(zip(columns, row, strict=True), image_id=image, index=i) for i, row in rows]


def _as_set(rows: list[dict[str, Any]], images: int, classes: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        # From 1, because pycocotools reads id 0 as "no match".
        "annotations": [row | {"id": number} for number, row in enumerate(rows, start=1)],
    }
    coco.createIndex()
    return coco
