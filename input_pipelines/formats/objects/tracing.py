"""From a mask back to a polygon, for the formats that hold nothing else."""

import cv2
import numpy as np


def polygon_of(mask: np.ndarray) -> np.ndarray:
    """One polygon `[n, 2]` as (x, y) along the edges of the pixels of a bool mask `[H, W]`.

    Further parts and holes are joined to it by cuts of no width.
    """
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    if not width:
        return np.zeros((0, 2))
    # A contour runs through pixel centres. At twice the size, each of those names a corner.
    doubled = mask[y : y + height, x : x + width].repeat(2, 0).repeat(2, 1).view(np.uint8)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    joined, *rings = [_without_repeats((c[:, 0] + 1) // 2) for c in contours]
    for ring in rings:
        near = np.abs(joined - ring[0]).sum(1).argmin()
        joined = np.concatenate([joined[: near + 1], ring, ring[:1], joined[near:]])
    return (joined + np.array([x, y])).astype(np.float64)


def polygons_of(mask: np.ndarray) -> list[np.ndarray]:
    """As `polygon_of`, for each connected part of the mask."""
    count, parts, boxes, _ = cv2.connectedComponentsWithStats(
        np.ascontiguousarray(mask).view(np.uint8)
    )
    polygons = []
    for part in range(1, count):
        x, y, width, height = boxes[part, :4]
        polygons.append(polygon_of(parts[y : y + height, x : x + width] == part) + boxes[part, :2])
    return polygons


def _without_repeats(ring: np.ndarray) -> np.ndarray:
    return ring[(ring != np.roll(ring, 1, 0)).any(1)]
