"""Grasps as corners `[G, 4, 2]`, as parameters `[G, 5]`, and as sets of pixels.

The parameters are x, y, the angle in radians (anticlockwise on screen), the opening and the jaw's
size. Corner 0 to corner 1 is the direction in which the gripper opens.
"""

from typing import Any

import numpy as np

_MAX_TURN = np.radians(30)
_ON_EDGE = 1e-9
_NEXT_CORNER = np.array([1, 2, 3, 0])


def wrap(angle: Any) -> Any:
    """Wraps an angle in radians into [-π/2, π/2)."""
    return (angle + np.pi / 2) % np.pi - np.pi / 2


def parameters(corners: np.ndarray) -> np.ndarray:
    opening, jaw = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
    angle = wrap(np.arctan2(-opening[:, 1], opening[:, 0]))
    return np.column_stack([corners.mean(1), angle, np.hypot(*opening.T), np.hypot(*jaw.T)])


def corners(grasps: np.ndarray) -> np.ndarray:
    x, y, angle, opening, jaw = grasps.T[..., None]
    along, across = opening / 2 * np.array([-1, 1, 1, -1]), jaw / 2 * np.array([-1, -1, 1, 1])
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x + along * cos + across * sin, y - along * sin + across * cos], -1)


def warp(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Applies an affine `matrix [2, 3]`, whose origin is a pixel corner, to points `[..., 2]`."""
    return (points + 0.5) @ matrix[:, :2].T + matrix[:, 2] - 0.5


def _spans(polygons: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `rows [G, R]`, the first column in or on each polygon, and one past the last.

    Negative columns and rows do not count. Where a row misses, both are 0.
    """
    x0, y0 = polygons.transpose(2, 1, 0)[..., None]
    x1, y1 = x0[_NEXT_CORNER], y0[_NEXT_CORNER]
    meets = (rows >= np.minimum(y0, y1) - _ON_EDGE) & (rows <= np.maximum(y0, y1) + _ON_EDGE)
    # A horizontal edge gives its start, and the next edge its end.
    x = x0 + (x1 - x0) * np.clip((rows - y0) / np.where(y0 == y1, np.inf, y1 - y0), 0, 1)
    first = np.maximum(np.ceil(np.where(meets, x, np.inf).min(0) - _ON_EDGE), 0)
    end = np.floor(np.where(meets, x, -np.inf).max(0) + _ON_EDGE) + 1
    filled = (end > first) & (rows >= 0)
    return np.where(filled, first, 0).astype(int), np.where(filled, end, 0).astype(int)


def _rows(polygons: np.ndarray, limit: float = np.inf) -> np.ndarray:
    """`[G, R]`: the rows that each polygon may touch, from its first."""
    top = np.clip(np.floor(polygons[..., 1].min(1)), 0, limit)
    height = np.clip(np.ceil(polygons[..., 1].max(1)), 0, limit) - top + 1
    return top.astype(int)[:, None] + np.arange(int(height.max(initial=0)))


def draw_targets(grasps: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Angle and opening maps of `size` (height, width), set on each grasp's middle third.

    Both are 0 elsewhere. Later grasps cover earlier ones.
    """
    polygons = corners(grasps * (1, 1, 1, 1 / 3, 1))
    rows = _rows(polygons, size[0])
    first, end = np.minimum(_spans(polygons, rows), size[1])
    lengths = ((end - first) * (rows < size[0])).ravel()
    starts = (rows * size[1] + first).ravel() - (lengths.cumsum() - lengths)
    pixels = np.repeat(starts, lengths) + np.arange(lengths.sum())
    areas = lengths.reshape(rows.shape).sum(1)
    angle, opening = np.zeros((2, *size), np.float32)
    angle.put(pixels, grasps[:, 2].astype(np.float32).repeat(areas))
    opening.put(pixels, grasps[:, 3].astype(np.float32).repeat(areas))
    return angle, opening


def overlaps(grasp: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Intersection over union in pixels, of one grasp `[5]` with labels' corners `[G, 4, 2]`.

    It is 0 where the angles differ by more than 30 degrees.
    """
    own, rows = corners(grasp[None]), _rows(labels)
    (first, end), (own_first, own_end) = _spans(labels, rows), _spans(own, rows)
    shared = np.maximum(np.minimum(end, own_end) - np.maximum(first, own_first), 0).sum(1)
    union = (end - first).sum(1) - np.subtract(*_spans(own, _rows(own))).sum() - shared
    aligned = np.abs(wrap(grasp[2] - parameters(labels)[:, 2])) <= _MAX_TURN
    return aligned * shared / np.maximum(union, 1)
