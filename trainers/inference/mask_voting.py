"""FCIS's mask voting: merging many RoIs' coarse masks into a few full-size instances."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from input_pipelines.boxes import box_iou
from input_pipelines.instance_masks import ROIMasks
from input_pipelines.predictions import Instances


class MaskVoting(NamedTuple):
    """Per-class NMS, then a score-weighted mean of overlapping masks. Fields are `test` keys."""

    min_score: float = 0.001
    nms_overlap: float = 0.3
    merge_overlap: float = 0.5
    mask_threshold: float = 0.4
    max_detections: int = 100

    def __call__(
        self, boxes: np.ndarray, probabilities: np.ndarray, maps: np.ndarray, size: tuple[int, ...]
    ) -> Instances:
        """Votes among `boxes [R, 4]` (x0, y0, x1, y1) in an image of `size` (height, width).

        `probabilities [R, classes]` leave out the background, and `maps [R, n, n]` span the boxes.
        """
        overlaps, rounded = box_iou(boxes, boxes), np.rint(boxes).astype(int)
        has_pixels = (rounded[:, 2:] > rounded[:, :2]).all(-1)

        @functools.cache
        def binary_mask(region: int) -> np.ndarray:
            return _resized_to(maps[region], rounded[region]) >= self.mask_threshold

        kept, found, masks = [], [], []
        for region, label in self._candidates(probabilities, overlaps):
            near = overlaps[region] >= self.merge_overlap
            if not len(voters := np.flatnonzero(near & has_pixels)):
                continue
            weights = probabilities[voters, label] / probabilities[near, label].sum()
            origin = np.tile(rounded[voters, :2].min(0), 2)
            canvas = np.zeros((rounded[voters] - origin).max(0)[:1:-1], np.float32)
            for voter, weight in zip(voters, weights, strict=True):
                x0, y0, x1, y1 = rounded[voter] - origin
                canvas[y0:y1, x0:x1] += weight * binary_mask(voter)
            x, y, width, height = cv2.boundingRect((canvas >= self.mask_threshold).view(np.uint8))
            if width:
                # The published scores pass the result through the coarse grid once more.
                coarse = cv2.resize(canvas[y : y + height, x : x + width], maps.shape[1:])
                kept.append((region, label))
                found.append(origin + np.array([x, y, x + width, y + height]))
                masks.append(_resized_to(np.clip(coarse, 0, 1), found[-1]) > self.mask_threshold)
        regions, labels = np.array(kept, int).reshape(-1, 2).T
        corners = np.array(found, int).reshape(-1, 4)
        scores = probabilities[regions, labels]
        return Instances(corners, scores, labels, [], ROIMasks(corners, masks, size))

    def _candidates(self, probabilities: np.ndarray, overlaps: np.ndarray) -> list[tuple[int, int]]:
        """(region, label) of the best survivors of each class's NMS, best first."""
        alive, chosen = (probabilities >= self.min_score) & (probabilities > 0), []
        regions, labels = np.nonzero(alive)
        order = np.argsort(-probabilities[alive], kind="stable")
        for region, label in zip(regions[order].tolist(), labels[order].tolist(), strict=True):
            if alive[region, label]:
                chosen.append((region, label))
                alive[:, label] &= overlaps[region] < self.nms_overlap
                if len(chosen) == self.max_detections:
                    break
        return chosen


def _resized_to(values: np.ndarray, box: np.ndarray) -> np.ndarray:
    return cv2.resize(values, (box[2:] - box[:2]).tolist())
