"""Rotated boxes on the host: their corners, rectangles and exact overlaps.

`corners [..., 4, 2]` are (x, y) in pixels, in order around a convex quadrilateral. A rectangle
`[..., 5]` is (x, y, width, height, angle): its centre, its sides, and the radians by which it is
turned clockwise on screen. Any angle is allowed, so a quarter turn more, with the sides swapped,
is the same rectangle.
"""

import cv2
import numpy as np
import shapely

from input_pipelines.boxes import box_intersections

_UNIT_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


def corners_of(rectangles: np.ndarray) -> np.ndarray:
    """The corners `[M, 4, 2]` of `rectangles [M, 5]`, clockwise on screen."""
    offsets = (_UNIT_SQUARE * rectangles[:, None, 2:4]).view(complex)
    return rectangles[:, None, :2] + (offsets * np.exp(1j * rectangles[:, 4, None, None])).view(
        float
    )


def rectangles_around(polygons: np.ndarray) -> np.ndarray:
    """The rectangle `[M, 5]` of least area around each of `polygons [M, n, 2]`."""
    rectangles = np.zeros((len(polygons), 5))
    for rectangle, points in zip(rectangles, polygons, strict=True):
        middle = points.mean(0)  # OpenCV computes in float32.
        centre, sides, degrees = cv2.minAreaRect((points - middle).astype(np.float32))
        rectangle[:] = (*(middle + centre), *sides, np.radians(degrees))
    return rectangles


def long_axes(corners: np.ndarray) -> np.ndarray:
    """The direction `[M]` of each box's longer sides, in radians from 0 to pi."""
    _, _, width, height, angle = rectangles_around(corners).T
    return np.where(width >= height, angle, angle + np.pi / 2) % np.pi


def bounds(corners: np.ndarray) -> np.ndarray:
    """The upright boxes `[M, 4]` around the corners, as (x0, y0, x1, y1)."""
    return np.concatenate([corners.min(1), corners.max(1)], -1)


def areas(corners: np.ndarray) -> np.ndarray:
    """Areas `[M]` in pixels."""
    first, second = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    return np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection areas `[A, B]` of the corners `[A, 4, 2]` and `[B, 4, 2]`."""
    shared = box_intersections(bounds(first), bounds(second)).astype(np.float64)
    rows, columns = np.nonzero(shared)
    # Hulls are valid polygons even where the corners lie on one line.
    pair = (shapely.convex_hull(shapely.multipoints(x)) for x in (first[rows], second[columns]))
    if len(rows):
        shared[rows, columns] = shapely.area(shapely.intersection(*pair))
    return shared


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union `[A, B]` of the corners `[A, 4, 2]` and `[B, 4, 2]`."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)
