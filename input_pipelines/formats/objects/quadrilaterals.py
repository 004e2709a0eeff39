"""From what was drawn around an object to the corners of a rotated box."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from input_pipelines import rotated_boxes
from input_pipelines.formats.objects import outlines

_MIN_FILL = 0.8  # Of the rectangle around a quadrilateral that was drawn by hand to be one.
_MIN_TURN = 0.03  # In radians.


def judge(outline: bytes) -> tuple[bool, bool]:
    """Whether an outline is four corners of about a rectangle, and whether that is turned."""
    if (corners := outlines.quadrilateral(outline)) is None:
        return False, False
    [(_, _, width, height, angle)] = rotated_boxes.rectangles_around(corners[None])
    is_rectangular = rotated_boxes.areas(_in_order(corners)[None])[0] >= _MIN_FILL * width * height
    return bool(is_rectangular), bool(is_rectangular and abs(math.sin(2 * angle)) > 2 * _MIN_TURN)


def is_crossed(outline: bytes) -> bool:
    """Whether an outline is the corners of a convex quadrilateral, out of order."""
    corners = outlines.quadrilateral(outline)
    return corners is not None and not _is_convex(corners) and _is_convex(_in_order(corners))


def corners_of(
    outline: bytes, box: Sequence[float], size: tuple[int, int] | None, name: object
) -> np.ndarray:
    """A convex quadrilateral `[4, 2]` as it is, and else the rectangle of least area around it.

    Without an outline they are those of `box`. `size` is the image's (width, height).
    """
    if not outline:
        return outlines.corners(box)
    if (corners := outlines.quadrilateral(outline)) is not None:
        if _is_convex(corners):
            return corners
        if _is_convex(ordered := _in_order(corners)):
            return ordered
    if parts := outlines.polygons(outline):
        points = np.concatenate(parts)
    else:
        width, height = size or (math.ceil(box[2]), math.ceil(box[3]))
        pixels = cv2.findNonZero(outlines.to_mask(outline, (height, width), name).astype(np.uint8))
        if pixels is None:
            return outlines.corners(box)
        points = (cv2.convexHull(pixels) + outlines.corners((0, 0, 1, 1))).reshape(-1, 2)
    return rotated_boxes.corners_of(rotated_boxes.rectangles_around(points[None]))[0]


def _is_convex(corners: np.ndarray) -> bool:
    sides = np.roll(corners, -1, 0) - corners
    following = np.roll(sides, -1, 0)
    turns = sides[:, 0] * following[:, 1] - sides[:, 1] * following[:, 0]
    return bool((turns > 0).all() or (turns < 0).all())


def _in_order(corners: np.ndarray) -> np.ndarray:
    x, y = (corners - corners.mean(0)).T
    return corners[np.arctan2(y, x).argsort()]
