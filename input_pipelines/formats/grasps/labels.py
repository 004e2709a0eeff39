"""Parsing each grasp data set's label files into corners `[G, 4, 2]`, as (x, y) in pixels."""

import contextlib
import math
import re
from pathlib import Path

import numpy as np

from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.grasping import rectangles

_MAX_PIXELS = 20_000
_WORD = re.compile(r'[^\s;,"]+')


def cornell(path: Path) -> np.ndarray:
    """Reads Cornell's labels: four lines of `x y` for each rectangle."""
    points = _table(path, "x y")
    if len(points) % 4:
        message = f"{path} has {len(points)} corners, and each rectangle needs four."
        raise DataError(message, file=path)
    return _usable(points.reshape(-1, 4, 2), path)


def jacquard(path: Path) -> np.ndarray:
    """Reads Jacquard's labels, whose angles are in degrees and clockwise."""
    rows = _table(path, "x;y;theta;opening;jaw")
    return _usable(rectangles.corners(rows * (1, 1, -np.pi / 180, 1, 1)), path)


def graspnet(path: Path, share: float) -> np.ndarray:
    """Reads the best `share` of GraspNet's labels, the best last so that it is drawn on top."""
    rows = files.decode_array(files.read_bytes(path), path)
    if rows.dtype.kind not in "fiu" or (rows.size and rows.shape[1:] != (7,)):
        message = f"{path} must hold N rows of 7 numbers, not {rows.dtype} {rows.shape}."
        raise DataError(message, file=path)
    rows = rows.reshape(-1, 7).astype(np.float64)
    best = np.argsort(-rows[:, 5], kind="stable")[: math.ceil(share * len(rows))]
    x, y, open_x, open_y, jaw, _, _ = rows[best[::-1]].T
    angle, opening = np.arctan2(y - open_y, open_x - x), 2 * np.hypot(open_x - x, open_y - y)
    return _usable(rectangles.corners(np.column_stack([x, y, angle, opening, jaw])), path)


def _table(path: Path, form: str) -> np.ndarray:
    lines, rows, columns = files.read_lines(path), [], len(_WORD.findall(form))
    if any(lines):
        with contextlib.suppress(ValueError):  # The loop below is slower, but takes any form.
            delimiter = ";" if ";" in form else None
            table = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
            if table.shape[1] == columns:
                return table
    for number, line in enumerate(lines, start=1):
        try:
            row = [float(word) for word in _WORD.findall(line)] or None
        except ValueError:
            row = []
        if row is not None and len(row) != columns:
            message = f"{path}, line {number}: expected `{form}`, and found {line[:60]!r}."
            raise DataError(message, file=path)
        rows += row or []
    return np.reshape(rows, (-1, columns))


def _usable(corners: np.ndarray, path: Path) -> np.ndarray:
    """Drops rectangles with NaN, which Cornell has, and refuses absurd coordinates."""
    corners = corners[np.isfinite(corners).all((1, 2))]
    if np.abs(corners).max(initial=0) > _MAX_PIXELS:
        message = f"{path} has a grasp over {_MAX_PIXELS} pixels from the image's corner."
        raise DataError(message, file=path)
    return corners
