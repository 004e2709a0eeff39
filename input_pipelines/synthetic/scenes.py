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
_SPLIT_SIZES = {"train": 3000, "val": 200}
_RADII = (0.07, 0.28)  # As shares of the scene's shorter side.
_MAX_TILT = math.radians(20)
_MIN_VISIBLE = 0.7
_SUBPIXEL_BITS = 4
_MAX_CACHED_PIXELS = 160 * 160


def dataset(size: tuple[int, int], with_background: bool = False) -> Dataset:
    """Scenes of `size` (height, width). `with_background` makes the ground class 0."""
    if not 32 <= min(size) <= max(size) <= 8192:
        raise DataError(f"data.image_size={size}: generated scenes have sides from 32 to 8192.")
    names = ("background",) * with_background + SHAPES
    return generated(lambda split, index: Scene(split, index, size, with_background), names)


def generated(
    scene: Callable[[int, int], Record],
    class_names: Sequence[str] = (),
    train: int = _SPLIT_SIZES["train"],
) -> Dataset:
    """A set of any kind of scene, each made from its split's number and its own."""
    splits = {
        name: [scene(split, index) for index in range(count)]
        for split, (name, count) in enumerate((_SPLIT_SIZES | {"train": train}).items())
    }
    note = "No data.path was given, so the images are generated."
    return Dataset("generated scenes", "generated", numbered(class_names), dict(splits), (note,))


@dataclasses.dataclass(frozen=True)
class Generated(abc.ABC):
    """A record whose example follows from two numbers."""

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
        image, owner, shapes = paint(self.split, self.index, self.shape)
        boxes, masks = zip(
            *(instance_masks.cut(owner == k + 1) for k in range(len(shapes))), strict=True
        )
        labels = np.array(shapes) + self.with_background
        objects = Objects.of(boxes, labels, areas=[int(np.count_nonzero(x)) for x in masks])
        mask = np.array([0, *labels], np.uint8)[owner] if self.with_background else None
        return Example(self.name, image.copy(), objects, mask, masks)


def _paint(
    split: int, index: int, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The image, each pixel's owner (0 for the ground, k for the k-th object) and their shapes."""
    rng = np.random.default_rng([split, index])
    image, owner = ground(rng, size), np.zeros(size, np.uint8)
    shapes: list[int] = []
    areas: list[int] = []
    least, most = _RADII
    radii = min(size) * least * (most / least) ** rng.random(rng.integers(1, MAX_OBJECTS + 1))
    for radius in sorted(radii, reverse=True):  # Large ones first, or they would bury the small.
        shape = int(rng.integers(len(SHAPES)))
        if area := _place(rng, image, owner, SHAPES[shape], radius, areas):
            shapes.append(shape)
            areas.append(area)
    return image, owner, shapes


# On a laptop, painting a scene takes a third as long as training on it.
_paint_once = functools.lru_cache(sum(_SPLIT_SIZES.values()))(_paint)


def _colour(rng: np.random.Generator, saturation: tuple[int, int]) -> np.ndarray:
    hsv = rng.integers((0, saturation[0], 110), (180, saturation[1], 256)).astype(np.uint8)
    return cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2RGB)[0, 0].astype(np.float32)


def ground(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Soft clouds of muted colour with grain, scribbles and specks."""
    clouds = _colour(rng, (0, 70)) * rng.uniform(0.6, 1.05, (4, 4, 1)) + rng.normal(0, 9, (4, 4, 3))
    smooth = cv2.resize(clouds.astype(np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)
    image = np.clip(smooth + 12 * rng.random((*size, 1), np.float32), 0, 255).astype(np.uint8)
    unit = min(size) / 128
    for _ in range(rng.integers(8, 20)):
        x, y = int(rng.integers(size[1])), int(rng.integers(size[0]))
        colour = _colour(rng, (20, 230)).tolist()
        if rng.random() < 0.5:
            cv2.circle(image, (x, y), round(unit * rng.uniform(1, 3)), colour, -1, cv2.LINE_AA)
        else:
            axes = tuple(int(axis) for axis in unit * rng.uniform(8, 60, 2))
            turn, sweep, pen = rng.uniform(0, 360), rng.uniform(30, 110), max(1, round(unit))
            cv2.ellipse(image, (x, y), axes, turn, 0, sweep, colour, pen, cv2.LINE_AA)
    return image


def _outlines(shape: str) -> list[np.ndarray]:
    """Closed curves as complex points within the unit circle; a second one is a hole."""

    def regular(corners: int) -> np.ndarray:
        return np.exp(2j * np.pi * np.arange(corners) / corners)

    arm = np.array([0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j])
    return {
        "disc": [0.9 * regular(40)],
        "square": [regular(8)[1::2]],
        "triangle": [regular(3)],
        "star": [regular(10) * np.tile([1, 0.48], 5)],
        "ring": [0.95 * regular(40), 0.52 * regular(40)],
        "cross": [np.outer(regular(4), arm).ravel()],
    }[shape]


_OUTLINES = {shape: _outlines(shape) for shape in SHAPES}


def _place(
    rng: np.random.Generator,
    image: np.ndarray,
    owner: np.ndarray,
    shape: str,
    radius: float,
    areas: list[int],
) -> int:
    """Paints a shape where it leaves the earlier ones visible. Returns its area, 0 if none fits."""
    side = min(2 * int(radius) + 4, *owner.shape)
    turn = -1j * radius * np.exp(1j * rng.uniform(-_MAX_TILT, _MAX_TILT))
    curves = [
        (curve * turn + (1 + 1j) * side / 2) * 2**_SUBPIXEL_BITS for curve in _OUTLINES[shape]
    ]
    points = [np.stack([curve.real, curve.imag], -1).astype(np.int32) for curve in curves]
    cover = np.zeros((side, side), np.uint8)
    cv2.fillPoly(cover, points, 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    inside = cover > 127
    visible = np.bincount(owner.ravel(), minlength=len(areas) + 1)[1:]
    for _ in range(12):
        top, left = (int(rng.integers(length - side + 1)) for length in owner.shape)
        window = np.s_[top : top + side, left : left + side]
        buried = np.bincount(owner[window][inside], minlength=len(areas) + 1)[1:]
        if (visible - buried >= _MIN_VISIBLE * np.array(areas)).all():
            opacity = cover[..., None] / np.float32(255)
            shadow = cv2.blur(np.roll(opacity, (1, 1), (0, 1)), (3, 3))[..., None]
            behind = image[window] * (1 - 0.45 * shadow)
            image[window] = behind + opacity * (_texture(rng, side) - behind)
            owner[window][inside] = len(areas) + 1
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
    main = _colour(rng, (120, 256))
    return main + weight * 0.45 * (_colour(rng, (0, 256)) - main)


def blotches(size: tuple[int, int]) -> Example:
    """An unlabelled input of `size` (height, width) with no two places alike, so without ties."""
    rng, (height, width) = np.random.default_rng(0), size
    coarse = cv2.resize(rng.random((height // 8 + 1, width // 8 + 1, 3), np.float32), size[::-1])
    values = 0.9 * coarse + 0.1 * rng.random((*size, 3), np.float32)
    return Example("blotches", (255 * values).astype(np.uint8), depth=0.7 + values[..., 0] / 20)
