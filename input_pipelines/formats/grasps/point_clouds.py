"""Cornell's ASCII point clouds as depth images."""

from pathlib import Path

import cv2
import numpy as np

from input_pipelines.disk import cache, files
from input_pipelines.errors import DataError

_SIZE = (480, 640)


def depth_of(cloud: Path) -> np.ndarray:
    """A point cloud as inpainted depth `[480, 640]` in metres; cached, as it takes a second."""
    return cache.array("depth", cloud, lambda path: inpaint(ranges(path)))


def ranges(cloud: Path) -> np.ndarray:
    """Each pixel's distance from the origin, not its z, as the public depth files have it."""
    rows = [row for row in map(str.split, files.read_lines(cloud)) if len(row) == 5]
    try:
        points = np.array([row for row in rows if not row[0].isalpha()], float).reshape(-1, 5)
    except ValueError as error:
        message = f"{cloud} is not a point cloud of `x y z rgb index`: {error}."
        raise DataError(message, file=cloud) from error
    points = points[np.isfinite(points[:, [0, 1, 2, 4]]).all(1)]
    depth, index = np.zeros(_SIZE, np.float32), points[:, 4].astype(int)
    if not len(index) or index.min() < 0 or index.max() >= depth.size:
        message = f"{cloud} needs rows of `x y z rgb index`, for an image of 640x480."
        raise DataError(message, file=cloud)
    depth.flat[index] = np.linalg.norm(points[:, :3], axis=1) / 1000
    return depth


def inpaint(depth: np.ndarray) -> np.ndarray:
    """Fills zeros in `depth`. It pads and scales, as OpenCV is poor at borders and above 1."""
    padded, largest = np.pad(depth, 1, "reflect"), depth.max() or 1
    holes = (padded == 0).astype(np.uint8)
    return cv2.inpaint(padded / largest, holes, 1, cv2.INPAINT_NS)[1:-1, 1:-1] * largest
