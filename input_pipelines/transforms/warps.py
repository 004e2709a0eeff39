"""Geometric transforms. Each is one affine matrix, so an image is resampled once."""

import math

import cv2
import numpy as np

#: A `[2, 3]` matrix from the image's pixels to a canvas, and the canvas's (height, width).
Placement = tuple[np.ndarray, tuple[int, int]]
GREY_FILL = 114
#: `warp` averages pixels until bilinear sampling need shrink by under twice this.
BILINEAR_REACH = 1.5
ROUNDING = 1e-5  # So that a scale of exactly a third is treated alike in float32 and float64.


def placement(
    centre: np.ndarray,
    scale: float,
    size: tuple[int, int],
    flip: tuple[bool, bool] = (False, False),
    turn: float = 0.0,
) -> np.ndarray:
    """The `[2, 3]` matrix that magnifies by `scale` and puts `centre` in the middle of `size`.

    `centre` is (x, y) in pixels, `size` is (height, width), and `flip` is (left-right, up-down).
    `turn` is in radians, anticlockwise on screen.
    """
    cos, sin, (x, y) = math.cos(turn), math.sin(turn), centre
    across, down = (-scale if flipped else scale for flipped in flip)
    rows = (cos * across, sin * down, size[1]), (-sin * across, cos * down, size[0])
    return np.array([(a, b, side / 2 - (a * x + b * y)) for a, b, side in rows])


def random_centre(
    extent: np.ndarray,
    gains: np.ndarray | float,
    size: tuple[int, int],
    rng: np.random.Generator,
    shift: float = 0.0,
) -> np.ndarray:
    """The (x, y) in an image of `extent` (width, height) for the middle of a canvas.

    The canvas of `size` (height, width) roams over whatever of the image, magnified by `gains`,
    does not fit it, and `shift` of the extent further.
    """
    slack = np.abs(extent - np.array(size[::-1]) / np.abs(gains)) / 2 + shift * extent
    return extent / 2 + rng.uniform(-slack, slack)


def random_view(
    extent: np.ndarray,
    gains: np.ndarray,
    size: tuple[int, int],
    rng: np.random.Generator,
    shift: float = 0.0,
) -> np.ndarray:
    """The `[2, 3]` matrix that magnifies x and y by `gains` about a `random_centre`.

    A negative gain flips its axis.
    """
    centre = random_centre(extent, gains, size, rng, shift)
    return np.column_stack([np.diag(gains), np.array(size[::-1]) / 2 - gains * centre])


def warp(
    image: np.ndarray,
    matrix: np.ndarray,
    size: tuple[int, int],
    fill: float | None,
    nearest: bool = False,
) -> np.ndarray:
    """`image [H, W, ...]` under `matrix`, on a canvas of `size` (height, width).

    Beyond the image lies `fill`, or with None the nearest pixel.
    """
    linear, shift = matrix[:, :2], matrix[:, 2]
    shrink = int(1 / math.sqrt(abs(np.linalg.det(linear))) / BILINEAR_REACH + ROUNDING)
    if shrink > 1 and not nearest:
        # Bilinear sampling would skip most pixels of a large photo, so average them first.
        full = np.array(image.shape[1::-1])
        reduced = np.maximum(full // shrink, 1)
        image = cv2.resize(image, reduced.tolist(), interpolation=cv2.INTER_AREA)
        linear = linear * full / reduced
    # OpenCV puts whole coordinates at pixel centres, and we at their corners.
    rows = zip(linear.tolist(), shift.tolist(), strict=True)
    centred = np.array([(a, b, offset + (a + b) / 2 - 0.5) for (a, b), offset in rows])
    method = cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR
    border = cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT
    return cv2.warpAffine(image, centred, size[::-1], None, method, border, (fill or 0,) * 4)


def resize(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """To `size` (height, width), sampled as `warp` would."""
    method = cv2.INTER_AREA if len(image) >= 3 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=method)


def warp_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Boxes `[M, 4]` as (x0, y0, x1, y1) under a matrix that does not rotate."""
    corners = boxes.reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], -1)


def warp_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`points [..., 2]` as (x, y) under `matrix`. Further values, such as a visibility, stay."""
    return np.concatenate([points[..., :2] @ matrix[:, :2].T + matrix[:, 2], points[..., 2:]], -1)


def mirror_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    """Boxes `[M, 4]` as (x0, y0, x1, y1), mirrored left-right in an image `width` pixels wide."""
    return boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
