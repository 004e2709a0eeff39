"""From a small mask over each detection's region to instances at the image's own size."""

import numpy as np

from input_pipelines import instance_masks
from input_pipelines.predictions import Instances
from input_pipelines.transforms import warps


def paste(
    regions: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    masks: np.ndarray,
    size: tuple[int, ...],
    threshold: float,
) -> Instances:
    """`masks [R, n, n]` are probabilities over `regions [R, 4]`, as (x0, y0, x1, y1) in pixels.

    `size` is the image's (height, width). Instances without a pixel or a score are left out.
    """
    outer = np.concatenate([np.floor(regions[:, :2]), np.ceil(regions[:, 2:])], -1)
    outer = np.clip(outer, 0, size[::-1] * 2).astype(int)
    kept, boxes, crops = [], [], []
    for index in np.flatnonzero((scores > 0) & (outer[:, 2:] > outer[:, :2]).all(-1)).tolist():
        (x0, y0, x1, y1), region = outer[index].tolist(), regions[index]
        gains = (region[2:] - region[:2]) / len(masks[index])
        matrix = np.column_stack([np.diag(gains), region[:2] - (x0, y0)])
        box, crop = instance_masks.cut(
            warps.warp(masks[index], matrix, (y1 - y0, x1 - x0), 0) >= threshold
        )
        if crop.size:
            kept.append(index)
            boxes.append(np.add(box, (x0, y0, x0, y0)))
            crops.append(crop)
    corners = np.array(boxes, int).reshape(-1, 4)
    return Instances(
        corners, scores[kept], labels[kept], [], instance_masks.ROIMasks(corners, crops, size)
    )
