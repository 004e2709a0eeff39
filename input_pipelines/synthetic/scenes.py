"""Generated scenes with exact labels: textured shapes on a cluttered ground.

Only the outline tells the classes apart; colour, texture, size and tilt are drawn independently.
"""

import abc
import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import Dataset, numbered
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects, Record

SHAPES = ("disc", "square", "triangle", "star", "ring", "cross")
MAX_OBJECTS = 8
_TRAIN_SIZE, _VAL_SIZE = 3000, 200
_RADII = (0.07, 0.28)  # As fractions of the scene's shorter side.
_MAX_TILT = math.radians(20)
_MIN_VISIBLE = 0.7
_SUBPIXEL_BITS = 4
_MAX_CACHED_PIXELS = 160 * 160


def dataset(size: tuple[int, int], with_background: bool = False) -> Dataset:
    """Scenes of `size` (height, width). `with_background` makes the ground class 0."""
    require_size(size)
    names = ("background", *SHAPES) if with_background else SHAPES
    return generated(lambda split, index: Scene(split, index, size, with_background), names)


def require_size(size: tuple[int, int]) -> None:
    if not 32 <= min(size) <= max(size) <= 8192:
        raise DataError(f"data.image_size={size}: generated scenes have sides from 32 to 8192.")


def generated(
    scene: Callable[[int, int], Record], class_names: Sequence[str] = (), train: int = _TRAIN_SIZE
) -> Dataset:
    """A generated data set, whose records are `scene(split number, index)`."""
    splits = {"train": [scene(0, index) for index in range(train)]}
    splits["val"] = [scene(1, index) for index in range(_VAL_SIZE)]
    note = "No data.path was given, so the images are generated."
    return Dataset("generated scenes", "generated", numbered(class_names), dict(splits), (note,))


@dataclasses.dataclass(frozen=True)
class Generated(abc.ABC):
    """A record whose example is generated from the seed (split, index)."""

    split: int
    index: int

    @property
    def name(self) -> str:
        return f"scene_{self.split}_{self.index}"

    def image_file(self) -> bytes:
        return cv2.imencode(".png", self.load().image[..., ::-1])[1].tobytes()

    def digest(self, max_bytes: int) -> int:
        return zlib.crc32(self.name.encode())

    @abc.abstractmethod
    def load(self) -> Example: ...


@dataclasses.dataclass(frozen=True)
class Scene(Generated):
    shape: tuple[int, int]  # (height, width).
    with_background: bool = False

    def size(self) -> tuple[int, int]:
        return self.shape[::-1]

    def load(self) -> Example:
        paint = _paint_once if math.prod(self.shape) <= _MAX_CACHED_PIXELS else _paint
        image, ids, shapes = paint(self.split, self.index, self.shape)
        crops = [instance_masks.cut(ids == k + 1) for k in range(len(shapes))]
        boxes, masks = zip(*crops, strict=True)
        labels = np.array(shapes) + self.with_background
        objects = Objects.of(boxes, labels, areas=[int(np.count_nonzero(x)) for x in masks])
        mask = np.array([0, *labels], np.uint8)[ids] if self.with_background else None
        return Example(self.name, image.copy(), objects, mask, masks)


def _paint(
    split: int, index: int, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Returns the image, its instance ids `[H, W]` (0 for the background) and the classes."""
    rng = np.random.default_rng([split, index])
    image, ids = ground(rng, size), np.zeros(size, np.uint8)
    shapes: list[int] = []
    areas: list[int] = []
    least, most = _RADII
    radii = min(size) * least * (most / least) ** rng.random(rng.integers(1, MAX_OBJECTS + 1))
    for radius in sorted(radii, reverse=True):  # Large ones first, or they would bury the small.
        shape = int(rng.integers(len(SHAPES)))
        if area := _place(rng, image, ids, SHAPES[shape], radius, areas):
            shapes.append(shape)
            areas.append(area)
    return image, ids, shapes


# On a laptop, painting a scene takes a third as long as training on it.
_paint_once = functools.lru_cache(_TRAIN_SIZE + _VAL_SIZE)(_paint)


def colour(rng: np.random.Generator, saturation: tuple[int, int]) -> np.ndarray:
    """A random bright RGB colour, with a (least, most) saturation out of 256."""
    hsv = rng.integers((0, saturation[0], 110), (180, saturation[1], 256)).astype(np.uint8)
    return cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2RGB)[0, 0].astype(np.float32)


def ground(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """A background of `size` (height, width): muted clouds with grain, scribbles and specks."""
    clouds = colour(rng, (0, 70)) * rng.uniform(0.6, 1.05, (4, 4, 1)) + rng.normal(0, 9, (4, 4, 3))
    smooth = cv2.resize(clouds.astype(np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)
    image = np.clip(smooth + 12 * rng.random((*size, 1), np.float32), 0, 255).astype(np.uint8)
    unit = min(size) / 128
    for _ in range(rng.integers(8, 20)):
        x, y = int(rng.integers(size[1])), int(rng.integers(size[0]))
        ink = colour(rng, (20, 230)).tolist()
        if rng.random() < 0.5:
            cv2.circle(image, (x, y), round(unit * rng.uniform(1, 3)), ink, -1, cv2.LINE_AA)
        else:
            axes = tuple(int(axis) for axis in unit * rng.uniform(8, 60, 2))
            turn, sweep, pen = rng.uniform(0, 360), rng.uniform(30, 110), max(1, round(unit))
            cv2.ellipse(image, (x, y), axes, turn, 0, sweep, ink, pen, cv2.LINE_AA)
    return image


def _polygon(corners: int) -> np.ndarray:
    return np.exp(2j * np.pi * np.arange(corners) / corners)


# Closed curves as complex points within the unit circle. A second curve is a hole.
_OUTLINES = {
    "disc": [0.9 * _polygon(40)],
    "square": [_polygon(8)[1::2]],
    "triangle": [_polygon(3)],
    "star": [_polygon(10) * np.tile([1, 0.48], 5)],
    "ring": [0.95 * _polygon(40), 0.52 * _polygon(40)],
    "cross": [np.outer(_polygon(4), [0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j]).ravel()],
}


def _place(
    rng: np.random.Generator,
    image: np.ndarray,
    ids: np.ndarray,
    shape: str,
    radius: float,
    areas: list[int],
) -> int:
    """Paints a shape where it leaves the earlier ones visible. Returns its area, 0 if none fits."""
    side = min(2 * int(radius) + 4, *ids.shape)
    turn = -1j * radius * np.exp(1j * rng.uniform(-_MAX_TILT, _MAX_TILT))
    centre = (1 + 1j) * side / 2
    curves = [(curve * turn + centre) * 2**_SUBPIXEL_BITS for curve in _OUTLINES[shape]]
    points = [np.stack([curve.real, curve.imag], -1).astype(np.int32) for curve in curves]
    alpha = np.zeros((side, side), np.uint8)
    cv2.fillPoly(alpha, points, 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    inside = alpha > 127
    visible = np.bincount(ids.ravel(), minlength=len(areas) + 1)[1:]
    for _ in range(12):
        top, left = (int(rng.integers(length - side + 1)) for length in ids.shape)
        window = np.s_[top : top + side, left : left + side]
        occluded = np.bincount(ids[window][inside], minlength=len(areas) + 1)[1:]
        if (visible - occluded >= _MIN_VISIBLE * np.array(areas)).all():
            opacity = alpha[..., None] / np.float32(255)
            shadow = cv2.blur(np.roll(opacity, (1, 1), (0, 1)), (3, 3))[..., None]
            behind = image[window] * (1 - 0.45 * shadow)
            image[window] = behind + opacity * (_texture(rng, side) - behind)
            ids[window][inside] = len(areas) + 1
            return int(inside.sum())
    return 0


def _texture(rng: np.random.Generator, side: int) -> np.ndarray:
    """Stripes, checks, dots or a plain sheen in two related colours, `[side, side, 3]`."""
    y, x = np.ogrid[:side, :side]
    turn = np.exp(2j * np.pi * rng.random())
    plane = ((x + 1j * y) * turn * 2 * np.pi / rng.uniform(5, 6 + side / 4)).astype(np.complex64)
    along, across = np.sin(plane.real), np.sin(plane.imag)
    patterns = (2 * along, 4 * along * across, 2 * (along + across) - 1.5, (x + y) / side - 0.5)
    weight = np.clip(patterns[rng.integers(len(patterns))], 0, 1)[..., None]
    main = colour(rng, (120, 256))
    return main + weight * 0.45 * (colour(rng, (0, 256)) - main)


def blotches(size: tuple[int, int]) -> Example:
    """A random unlabelled example of `size` (height, width), varied enough that no scores tie."""
    rng, (height, width) = np.random.default_rng(0), size
    coarse = cv2.resize(rng.random((height // 8 + 1, width // 8 + 1, 3), np.float32), size[::-1])
    values = 0.9 * coarse + 0.1 * rng.random((*size, 3), np.float32)
    return Example("blotches", (255 * values).astype(np.uint8), depth=0.7 + values[..., 0] / 20)
