"""From grasps in pixels to a gripper's pose in the camera's frame."""

from pathlib import Path

import numpy as np

from input_pipelines.disk import files
from input_pipelines.errors import DataError

Intrinsics = tuple[float, float, float, float]


def read_intrinsics(path: Path) -> Intrinsics:
    """(fx, fy, cx, cy) from a 3x3 matrix, as `.npy` or as text."""
    if path.suffix.lower() == ".npy":
        words = files.decode_array(files.read_bytes(path), path).ravel().tolist()
    else:
        words = " ".join(files.read_lines(path)).replace(",", " ").split()
    try:
        fx, _, cx, _, fy, cy, _, _, one = map(float, words)
    except (TypeError, ValueError):
        fx = fy = cx = cy = one = 0
    if not (fx > 0 and fy > 0 and one == 1 and np.isfinite(fx + fy + cx + cy)):
        message = f"{path} is not a camera matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]."
        raise DataError(message, file=path)
    return fx, fy, cx, cy


def poses(grasps: np.ndarray, depth: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
    """Gripper poses `[K, 5]`: x (right), y (down), z (ahead), angle, opening; metres and radians.

    `grasps [K, 5]` are parameters in pixels, and `depth [H, W]` is z in metres, without holes.
    """
    fx, fy, cx, cy = intrinsics
    x, y, angle, opening, _ = grasps.T
    column, row = np.clip(np.rint([x, y]).T, 0, np.subtract(depth.shape[::-1], 1)).astype(int).T
    z = depth[row, column]
    right, up = np.cos(angle) / fx, np.sin(angle) / fy
    span = opening * z * np.hypot(right, up)
    return np.column_stack([(x - cx) * z / fx, (y - cy) * z / fy, z, np.arctan2(up, right), span])
