"""COCO's keypoint AP, by object keypoint similarity (OKS), and each point's error in pixels."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from evaluators import coco, voc
from evaluators.detection import APEvaluator, best_matches
from evaluators.iou import Overlaps
from input_pipelines.boxes import box_areas, box_iou
from input_pipelines.example import Objects
from input_pipelines.predictions import Keypoints

#: How far COCO's annotators disagree on each point, as a share of the object's side.
COCO_SIGMAS = {
    "nose": 0.026,
    **{
        f"{side}_{part}": sigma
        for part, sigma in {
            "eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072, "wrist": 0.062,
            "hip": 0.107, "knee": 0.087, "ankle": 0.089,
        }.items()
        for side in ("left", "right")
    },
}  # fmt: skip


class _Similarities(Overlaps):
    """Its `shared` holds the OKS, which takes the place of IoU."""

    def iou(self, within_crowds: bool = False) -> np.ndarray:
        return self.shared


def similarities(truth: Objects, found: Keypoints, sigmas: Sequence[float]) -> Overlaps:
    """As pycocotools has them. An object without labelled points is not scored."""
    places = found.keypoints[..., :2].astype(np.float64)
    oks = np.zeros((len(found), len(truth)))
    labelled = np.zeros((len(truth), len(sigmas)), bool)
    for index, points in enumerate(() if truth.keypoints is None else truth.keypoints):
        used = labelled[index] = points[:, 2] > 0
        offsets = places - points[:, :2]
        if not used.any():  # Any detection within three times its box passes for it.
            box, used = truth.boxes[index].reshape(2, 2), ~used
            offsets = np.maximum(np.abs(places - box.mean(0)) - 1.5 * (box[1] - box[0]), 0)
        variances = (2 * np.array(sigmas)) ** 2 * (truth.areas[index] + np.spacing(1))
        oks[:, index] = np.exp(-(offsets**2).sum(-1) / variances / 2)[:, used].mean(1)
    truth = dataclasses.replace(truth, difficult=truth.difficult | ~labelled.any(1), keypoints=None)
    sizes = box_areas(np.hstack([places.min(1), places.max(1)]))
    return _Similarities(truth, truth.areas, found.scores, found.labels, sizes, oks)


class KeypointEvaluator(APEvaluator):
    def __init__(
        self,
        class_names: Sequence[str],
        max_detections: int,
        points: Sequence[str],
        sigmas: Sequence[float],
    ) -> None:
        super().__init__(class_names, max_detections)
        self._points, self._sigmas = points, sigmas
        self._errors: dict[int, np.ndarray] = {}  # [objects, P] in pixels, NaN if not labelled.

    def add(self, index: int, truth: Objects, found: Keypoints) -> None:
        self.images[index] = similarities(truth, found, self._sigmas)
        if truth.keypoints is not None:
            # By box, since matching by OKS would leave the worst errors out.
            own, true = best_matches(box_iou(found.boxes, truth.boxes), found, truth)
            points = truth.keypoints[true]
            errors = np.linalg.norm(found.keypoints[own, :, :2] - points[..., :2], axis=-1)
            self._errors[index] = np.where(points[..., 2] > 0, errors, np.nan)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._errors |= other._errors

    def compute(self) -> dict[str, float]:
        images = self.in_order()
        by_coco = coco.scores(images, self.names, self.max_detections)
        values = {f"keypoint_{key}": x for key, x in by_coco.items()}
        errors = np.vstack(
            [np.zeros((0, len(self._points))), *(x for _, x in sorted(self._errors.items()))]
        )
        columns = {f"point_error/{name}": x for name, x in zip(self._points, errors.T, strict=True)}
        for key, own in ({"point_error": errors} | columns).items():
            if np.isfinite(own).any():
                values[key] = float(np.nanmean(own))
        return values | voc.operating_point(images, 0.5)
