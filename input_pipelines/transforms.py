"""Geometry and colour changes. Geometry is one affine matrix, so an image is resampled once."""

import math

import cv2
import numpy as np

#: A `[2, 3]` matrix from the image's pixels to a canvas, and the canvas's (height, width).
Placement = tuple[np.ndarray, tuple[int, int]]
GREY_FILL = 114
GREY = np.array([0.299, 0.587, 0.114])
_IDENTITY = np.eye(3, 4)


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
    shrink = int(1 / math.sqrt(abs(np.linalg.det(linear))) / 1.5)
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


def jitter_colour(
    image: np.ndarray, rng: np.random.Generator, strength: float, chance: float = 1.0
) -> np.ndarray:
    """Scales brightness, contrast and saturation within 1 ± `strength`, each by `chance`."""
    if not strength:
        return image
    changes = rng.uniform(-strength, strength, 3) * (rng.random(3) < chance)
    if not changes.any():
        return image
    brightness, contrast, saturation = (1 + changes).tolist()
    gain = brightness * contrast
    return recolour(image, gain * saturation, brightness - gain, gain * (1 - saturation))


def recolour(
    image: np.ndarray, own: float, mean: float, grey: float, offset: np.ndarray | float = 0.0
) -> np.ndarray:
    """Each uint8 RGB pixel as shares of itself, of the image's mean grey and of its own grey."""
    matrix = own * _IDENTITY
    matrix[:, :3] += grey * GREY
    matrix[:, 3] = offset + (mean and mean * (GREY @ cv2.mean(image)[:3]))
    return cv2.transform(image, matrix)


def shift_hue(image: np.ndarray, steps: int) -> np.ndarray:
    """Turns the hue of uint8 RGB by `steps` of 256 around the circle."""
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv += np.tile(np.array([steps % 256, 0, 0], np.uint8), (image.shape[1], 1))  # Row by row.
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
