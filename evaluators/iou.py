"""Areas, intersections and IoU of boxes, which are (x0, y0, x1, y1) in pixels."""

from typing import NamedTuple

import numpy as np

from input_pipelines.example import Objects


class Overlaps(NamedTuple):
    """What AP needs of one image's K detections and G objects. Sizes are areas in pixels."""

    truth: Objects
    true_sizes: np.ndarray  # [G]
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K]
    sizes: np.ndarray  # [K]
    shared: np.ndarray  # [K, G] intersection areas.

    def iou(self, within_crowds: bool = False) -> np.ndarray:
        """Intersection over union `[K, G]`. COCO divides by the detection alone for a crowd."""
        union = self.sizes[:, None] + self.true_sizes - self.shared
        if within_crowds:
            union = np.where(self.truth.crowd, self.sizes[:, None], union)
        return self.shared / np.maximum(union, 1e-12)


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
