"""Removing duplicates among one image's detections, class by class."""

from collections.abc import Callable

import numpy as np

from evaluators.comparison import box_overlaps
from evaluators.detection import Detections

_SIGMA, _MIN_SCORE = 0.5, 1e-3


def soft_nms(found: Detections) -> Detections:
    """Gaussian soft-NMS (Bodla et al., 2017). Like the original, it counts both ends of a box."""
    boxes = found.boxes + np.array([0, 0, 1, 1])
    return _suppress(found, boxes, lambda overlaps: np.exp(-(overlaps**2) / _SIGMA))


def nms(found: Detections, overlap: float = 0.5) -> Detections:
    """Drops each box that overlaps a better one by more than `overlap`."""
    return _suppress(found, found.boxes, lambda overlaps: overlaps <= overlap)


def _suppress(
    found: Detections, boxes: np.ndarray, decay: Callable[[np.ndarray], np.ndarray]
) -> Detections:
    """Emits the best box, decays its rivals' scores by their overlap, and repeats."""
    scores, waiting, order = found.scores.astype(np.float64), np.arange(len(boxes)), []
    while len(waiting):
        best = waiting[scores[waiting].argmax()]
        order.append(best)
        waiting = waiting[waiting != best]
        overlaps = box_overlaps(boxes[best, None], boxes[waiting])[0]
        overlaps *= found.labels[waiting] == found.labels[best]
        scores[waiting] *= decay(overlaps)
        waiting = waiting[(overlaps == 0) | (scores[waiting] >= _MIN_SCORE)]
    return Detections(found.boxes[order], scores[order], found.labels[order])
