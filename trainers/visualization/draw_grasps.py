"""Drawing depth, grasp rectangles and their maps."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from input_pipelines.transforms import warps
from trainers.visualization import drawing

_SIDE = 512
_MAX_RECTANGLES = 20
_JAW, _REACH, _WHITE = (255, 60, 40), (40, 170, 255), (255, 255, 255)


def shaded(depth: np.ndarray) -> np.ndarray:
    """Depth `[H, W]` as a grey RGB picture: nearer is brighter, and holes are black."""
    near, far = np.quantile(depth[depth > 0], (0.002, 0.98))
    grey = np.interp(depth, (near, far + 1e-6), (255, 50)) * (depth > 0)
    return cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2RGB)


def panel(
    image: np.ndarray, corners: np.ndarray, captions: Sequence[str], maps: tuple, matrix: np.ndarray
) -> np.ndarray:
    """Two by two: the image with rectangles `[K, 4, 2]`, and the quality, angle and opening.

    `matrix` takes the image's pixels to those of the maps, whose extent all four pictures show.
    """
    quality, angle, opening = maps
    gain = _SIDE / max(quality.shape)
    size = (max(1, round(quality.shape[0] * gain)), max(1, round(quality.shape[1] * gain)))
    matrix = gain * matrix
    scene = Image.fromarray(warps.warp(image, matrix, size, 0))
    points = (corners + 0.5) @ matrix[:, :2].T + matrix[:, 2]
    stride = 1 if captions else -(-len(points) // _MAX_RECTANGLES) or 1
    _rectangles(scene, points[::stride])
    for (x, y), text in reversed(list(zip(points.max(1), captions, strict=False))):
        drawing.caption(scene, text, x, y, _REACH, size=18)
    # Angle and opening mean nothing away from the grasps, so they fade with the quality.
    fade = np.clip(quality / max(quality.max(), 0.2), 0, 1)[..., None]
    colours = {
        "quality": _heat(quality, 0, 1),
        "angle": fade * _heat(angle, -np.pi / 2, np.pi / 2, cyclic=True),
        "opening": fade * _heat(opening, 0, 1),
    }
    tiles = [scene]
    for name, picture in colours.items():
        tiles.append(Image.fromarray(picture.astype(np.uint8)).resize(size[::-1]))
        drawing.caption(tiles[-1], name, 0, 0, _WHITE, size=24)
    return np.vstack([np.hstack(list(map(np.asarray, row))) for row in (tiles[:2], tiles[2:])])


def _rectangles(picture: Image.Image, points: np.ndarray) -> None:
    """Draws grasp rectangles `[K, 4, 2]` with thick red jaws, the first on top."""
    pen = ImageDraw.Draw(picture)
    for a, b, c, d in points[::-1].tolist():
        pen.polygon([*a, *b, *c, *d], outline=_REACH, width=2)
        for jaw in (b + c, d + a):
            pen.line(jaw, fill=_JAW, width=4)


def _heat(values: np.ndarray, low: float, high: float, cyclic: bool = False) -> np.ndarray:
    """`values [H, W]` in false colour. With `cyclic`, `low` and `high` look the same."""
    levels = np.clip((values - low) * 255 / max(high - low, 1e-9), 0, 255).astype(np.uint8)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_HSV if cyclic else cv2.COLORMAP_VIRIDIS)
    return cv2.cvtColor(colours, cv2.COLOR_BGR2RGB)
