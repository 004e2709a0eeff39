"""The overlaps of an image's detections with its objects, whether boxes or masks."""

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
