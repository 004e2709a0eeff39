"""Areas, intersections and IoU of boxes, which are (x0, y0, x1, y1) in pixels."""

import numpy as np
from numpy.typing import ArrayLike


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """Areas `[N]` of boxes `[N, 4]`."""
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(-1)


def box_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection areas `[A, B]` of boxes `[A, 4]` and `[B, 4]`."""
    near = np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(np.minimum(first[:, None, 2:], second[:, 2:]) - near, 0).prod(-1)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union `[A, B]` of boxes `[A, 4]` and `[B, 4]`."""
    shared = box_intersections(first, second)
    return shared / np.maximum(box_areas(first)[:, None] + box_areas(second) - shared, 1e-12)


def clip_boxes(
    boxes: np.ndarray, extent: ArrayLike, min_visible: float
) -> tuple[np.ndarray, np.ndarray]:
    """`boxes [N, 4]` cut to `extent` (width, height), and which `[N]` are mostly hidden.

    Those keep less than `min_visible` of their area, and train as neither object nor background.
    """
    clipped = np.clip(boxes, 0, np.tile(extent, 2))
    return clipped, box_areas(clipped) < min_visible * box_areas(boxes)
