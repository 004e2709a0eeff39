"""Non-maximum suppression (NMS) of one image's detections, class by class."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from input_pipelines import rotated_boxes
from input_pipelines.boxes import box_iou
from input_pipelines.predictions import Detections, RotatedBoxes

D = TypeVar("D", bound=Detections)
_SIGMA, _MIN_SCORE = 0.5, 1e-3


def soft_nms(found: D) -> D:
    """Gaussian soft-NMS (Bodla et al., 2017), with the original's +1 on box widths and heights."""
    boxes = found.boxes + np.array([0, 0, 1, 1])
    return _suppress(found, boxes, lambda ious: np.exp(-(ious**2) / _SIGMA), _MIN_SCORE)


def nms(found: D, iou: float = 0.5) -> D:
    """Drops each box that overlaps a better one by an IoU of more than `iou`."""
    shapes = found.corners if isinstance(found, RotatedBoxes) else found.boxes
    return _suppress(found, shapes, lambda ious: ious <= iou, min_score=0)


def _suppress(
    found: D, boxes: np.ndarray, decay: Callable[[np.ndarray], np.ndarray], min_score: float
) -> D:
    """Greedy NMS: keeps the best box, scales same-class scores by `decay(IoU)`, and repeats.

    A box is dropped once that scaling leaves its score at or under `min_score`. `boxes` are
    `[K, 4]`, or the corners `[K, 4, 2]` of rotated ones.
    """
    overlap = box_iou if boxes.ndim == 2 else rotated_boxes.iou
    scores, waiting, order = found.scores.astype(np.float64), np.arange(len(boxes)), []
    while len(waiting):
        best = waiting[scores[waiting].argmax()]
        order.append(best)
        waiting = waiting[waiting != best]
        ious = overlap(boxes[best, None], boxes[waiting])[0]
        ious *= found.labels[waiting] == found.labels[best]
        scores[waiting] *= (factors := decay(ious))
        waiting = waiting[(factors == 1) | (scores[waiting] > min_score)]
    return dataclasses.replace(found, scores=scores).select(np.array(order, int))
